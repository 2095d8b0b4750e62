#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "tokengraft/core/progress.h"

namespace tokengraft::cli {

/// Shows the outermost work as a bar, and what goes on inside it in words. It draws ten times a second at most, and
/// work without a status only once it has lasted a moment.
class BarDisplay : public ProgressDisplay {
 public:
  void show(std::span<const Progress* const> work) final;

 protected:
  virtual void open(const std::string& label) = 0;
  virtual void draw(double fraction, const std::string& status) = 0;
  virtual void close() = 0;

 private:
  const Progress* shown_ = nullptr;
  std::chrono::steady_clock::time_point next_draw_;
};

/// A bar with the time left, on stderr, which leaves no trace.
std::unique_ptr<ProgressDisplay> terminal_bar();

/// The status of the outermost work, and then the label and the share of each within it that has lasted a moment.
std::string status_of(std::span<const Progress* const> work);

}  // namespace tokengraft::cli
