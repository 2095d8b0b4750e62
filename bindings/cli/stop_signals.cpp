#include "stop_signals.h"

#include <atomic>

#include "tokengraft/io/output.h"

namespace tokengraft::cli {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
std::atomic<int> pending = 0;

void die_by(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_signal(int number) {
  if (pending.exchange(number) != 0 || !StagedOutput::any_alive()) die_by(number);
}

}  // namespace

StopSignals::StopSignals()
    : scope_([] {
        if (pending != 0) throw Stopped{pending};
      }) {
  struct sigaction action{};
  action.sa_handler = on_signal;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    ::sigaction(kSignals[i], nullptr, &earlier_[i]);
    if (earlier_[i].sa_handler == SIG_DFL) ::sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &earlier_[i], nullptr);
  if (pending != 0) die_by(pending);
}

}  // namespace tokengraft::cli
