#include "progress_bar.h"

#include <iostream>
#include <optional>
#include <sstream>

#include <indicators/progress_bar.hpp>

#include "tokengraft/core/error.h"

namespace tokengraft::cli {
namespace {

namespace option = indicators::option;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kSteps = 1'000'000;
constexpr auto kInterval = std::chrono::milliseconds(100);

bool has_lasted(const Progress& work) { return Clock::now() - work.start >= std::chrono::milliseconds(500); }

class TerminalBar final : public BarDisplay {
  void open(const std::string& label) override {
    bar_.emplace(option::BarWidth{16}, option::MaxProgress{kSteps}, option::ShowPercentage{true},
                 option::ShowRemainingTime{true}, option::Stream{line_}, option::PrefixText{label + ' '});
  }

  void draw(double fraction, const std::string& status) override {
    line_.str("");
    bar_->set_option(option::PostfixText{status});
    // Never quite full, or the bar would end its line.
    bar_->set_progress(static_cast<std::size_t>(fraction * (kSteps - 1)));
    // The library pads to the width of stdout, which need not be this terminal. Wrapping is off while the line is
    // drawn.
    auto line = line_.str();
    line.erase(line.find_last_not_of(" \r\n") + 1);
    std::cerr << "\r\33[?7l" + line + "\33[K\33[?7h\r" << std::flush;
  }

  void close() override { std::cerr << "\r\33[K" << std::flush; }

  std::ostringstream line_;
  std::optional<indicators::ProgressBar> bar_;
};

}  // namespace

void BarDisplay::show(std::span<const Progress* const> work) {
  const auto* outermost = work.empty() ? nullptr : work.front();
  if (shown_ != nullptr && shown_ != outermost) {
    shown_ = nullptr;
    close();
  }
  if (outermost == nullptr || Clock::now() < next_draw_) return;
  if (shown_ == nullptr) {
    if (outermost->status.empty() && !has_lasted(*outermost)) return;
    shown_ = outermost;
    open(outermost->label);
  }
  next_draw_ = Clock::now() + kInterval;
  draw(outermost->fraction, status_of(work));
}

std::unique_ptr<ProgressDisplay> terminal_bar() { return std::make_unique<TerminalBar>(); }

std::string status_of(std::span<const Progress* const> work) {
  auto status = work.front()->status;
  for (const auto* inner : work.subspan(1)) {
    if (has_lasted(*inner))
      status += concat(status.empty() ? "" : ", ", inner->label, ' ', static_cast<int>(100 * inner->fraction), '%');
  }
  return status;
}

}  // namespace tokengraft::cli
