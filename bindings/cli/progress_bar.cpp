#include "progress_bar.h"

#include <algorithm>
#include <chrono>
#include <iostream>

#include <indicators/progress_bar.hpp>
#include <unistd.h>

namespace tokengraft::cli {
namespace {

namespace option = indicators::option;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kSteps = 1'000'000;
constexpr auto kInterval = std::chrono::milliseconds(100);

}  // namespace

struct ProgressBar::Display {
  std::ostringstream line;
  indicators::ProgressBar bar{option::BarWidth{16}, option::MaxProgress{kSteps}, option::ShowPercentage{true},
                              option::ShowRemainingTime{true}, option::Stream{line}};
  Clock::time_point next_draw;
};

ProgressBar::ProgressBar(const std::string& label) {
  if (isatty(STDERR_FILENO) == 0) return;
  display_ = std::make_unique<Display>();
  display_->bar.set_option(option::PrefixText{label + ' '});
  update(0);
}

ProgressBar::~ProgressBar() {
  if (display_) std::cerr << "\r\33[K" << std::flush;
}

void ProgressBar::update(double fraction, const std::string& status) {
  if (!display_ || Clock::now() < display_->next_draw) return;
  display_->next_draw = Clock::now() + kInterval;
  display_->line.str("");
  display_->bar.set_option(option::PostfixText{status});
  // Never quite full, or the bar would end its line.
  display_->bar.set_progress(static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * (kSteps - 1)));
  // The library pads to the width of stdout, which need not be this terminal. Wrapping is off while the line is drawn.
  auto line = display_->line.str();
  line.erase(line.find_last_not_of(" \r\n") + 1);
  std::cerr << "\r\33[?7l" + line + "\33[K\33[?7h\r" << std::flush;
}

}  // namespace tokengraft::cli
