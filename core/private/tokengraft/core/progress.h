#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

namespace tokengraft {

/// How far one piece of work has come.
struct Progress {
  std::string label;    ///< "writing"
  double fraction = 0;  ///< From 0 to 1.
  std::string status;   ///< Any figures, as in "loss 2.310".
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// Where progress is shown. The library has none: the program and the Python package each bring their own.
class ProgressDisplay {
 public:
  virtual ~ProgressDisplay() = default;

  /// All the work under way, the outermost first, whenever any of it begins, moves or ends. It must not throw.
  virtual void show(std::span<const Progress* const> work) = 0;
};

struct ProgressBoard;

/// While one lives, the bars that its thread makes go to `display`, which may be null.
class ProgressScope {
 public:
  explicit ProgressScope(std::unique_ptr<ProgressDisplay> display);
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  std::shared_ptr<ProgressBoard> outer_;
};

/// Stands for a piece of work, for as long as it lives. Only the thread that made it may use it.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Cheap enough to call for each record.
  void update(double fraction, const std::string& status = "");

 private:
  Progress progress_;
  std::shared_ptr<ProgressBoard> board_;  ///< Null if nothing shows it.
};

}  // namespace tokengraft
