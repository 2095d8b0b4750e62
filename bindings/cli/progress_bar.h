#pragma once

#include <memory>
#include <string>

namespace tokengraft::cli {

/// A bar with the time left, on stderr. It draws nothing unless stderr is a terminal, and leaves no trace.
class ProgressBar {
 public:
  explicit ProgressBar(const std::string& label);
  ~ProgressBar();

  /// `fraction` is from 0 to 1. Cheap enough to call often: it redraws ten times a second at most.
  void update(double fraction, const std::string& status = "");

 private:
  struct Display;
  std::unique_ptr<Display> display_;
};

}  // namespace tokengraft::cli
