#include "progress_lines.h"

#include <charconv>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <mutex>
#include <thread>
#include <vector>

#include <poll.h>
#include <unistd.h>

#include "tokengraft/core/error.h"

#include "progress_bar.h"

namespace tokengraft::cli {
namespace {

using Seconds = std::chrono::duration<double>;

/// Before this share of the work, its pace says nothing of the time left.
constexpr double kEnoughToJudge = 0.02;

/// "1:02:03"
std::string clock_time(Seconds time) {
  const auto whole = static_cast<std::int64_t>(std::min(time.count(), 1e9));
  return concat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':', std::setw(2), whole % 60);
}

class ProgressLines final : public ProgressDisplay {
 public:
  ProgressLines(std::string name, Seconds interval, bool always)
      : name_(std::move(name)),
        interval_(interval),
        always_(always),
        writer_([this](const std::stop_token& stop) { write_until(stop); }) {}

  void show(std::span<const Progress* const> work) override {
    const std::scoped_lock lock(mutex_);
    work_.resize(work.size());
    for (std::size_t i = 0; i < work.size(); ++i) work_[i] = *work[i];
  }

 private:
  /// A log that nobody reads any more must neither end the work, by SIGPIPE, nor hold it up.
  void write_until(const std::stop_token& stop) {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::unique_lock lock(mutex_);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, interval_, [&] { return stop.stop_requested(); })) {
      if (!always_ && work_.empty()) continue;
      const auto text = line();
      lock.unlock();
      pollfd log{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
      if (::poll(&log, 1, 0) > 0) std::fputs(text.c_str(), stderr);
      lock.lock();
    }
  }

  [[nodiscard]] std::string line() const {
    const auto now = std::chrono::steady_clock::now();
    const auto start = concat(name_, " [", clock_time(now - start_), "] ");
    if (work_.empty()) return start + "working\n";
    std::vector<const Progress*> work;
    for (const auto& each : work_) work.push_back(&each);
    const auto status = status_of(work);
    const double done = work_.front().fraction;
    const auto left = done >= kEnoughToJudge
                          ? ", about " + clock_time((now - work_.front().start) * (1 - done) / done) + " left"
                          : "";
    return concat(start, work_.front().label, ' ', static_cast<int>(100 * done), '%', left, status.empty() ? "" : ": ",
                  status, '\n');
  }

  std::string name_;
  Seconds interval_;
  bool always_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::vector<Progress> work_;
  std::jthread writer_;  ///< Last, so that it runs only while the rest lives.
};

}  // namespace

double progress_seconds() {
  constexpr const char* kVariable = "TOKENGRAFT_PROGRESS_SECONDS";
  constexpr double kDay = 86400;
  const char* set = std::getenv(kVariable);
  const std::string_view text = set != nullptr && *set != '\0' ? set : "30";
  double seconds = -1;
  const auto* end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
  if (end != text.data() + text.size() || !(seconds >= 0 && seconds <= kDay))
    fail(ErrorKind::usage, kVariable, " must be a number from 0 to ", kDay, ", not ", in_quotes(text), ".");
  return seconds;
}

std::unique_ptr<ProgressDisplay> progress_lines(const std::string& name, double seconds, bool always) {
  return std::make_unique<ProgressLines>(name, Seconds(seconds), always);
}

}  // namespace tokengraft::cli
