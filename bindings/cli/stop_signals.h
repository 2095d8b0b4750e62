#pragma once

#include <array>
#include <csignal>

#include "tokengraft/core/interrupt.h"

namespace tokengraft::cli {

/// Thrown through a command that a signal has stopped.
struct Stopped {
  int signal;
};

/// While one lives, Ctrl-C, SIGTERM and SIGHUP unwind a command that is writing, which removes its unfinished output.
/// At other times, and the second time, they end the process at once.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  /// Ends the process by the signal, if one came.
  ~StopSignals();

 private:
  std::array<struct sigaction, 3> earlier_{};
  InterruptScope scope_;
};

}  // namespace tokengraft::cli
