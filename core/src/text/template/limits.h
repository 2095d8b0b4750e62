#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tokengraft/core/error.h"

namespace tokengraft::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxStringBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxRange = 100'000;  ///< As in Jinja's sandbox.
inline constexpr int kMaxNesting = 200;            ///< Of syntax, of values, and of evaluation.

/// Work is counted in bytes made or read, so one limit bounds both time and memory.
inline constexpr std::size_t kMaxWork = std::size_t{512} << 20;
inline constexpr std::size_t kStepWork = 64;

/// What the compilation or rendering on this thread may still do.
inline thread_local std::size_t work_left = 0;

inline void start_work() { work_left = kMaxWork; }

inline void spend(std::size_t work) {
  if (work > work_left) {
    fail(ErrorKind::limit, "the work passes the limit of ", kMaxWork / kStepWork, " steps or ", kMaxWork >> 20, " MiB");
  }
  work_left -= work;
}

inline void append(std::string& text, std::string_view more) {
  if (text.size() + more.size() > kMaxStringBytes) {
    fail(ErrorKind::limit, "a text grows past the limit of ", kMaxStringBytes >> 20, " MiB");
  }
  spend(more.size() + 1);
  text.append(more);
}

inline void require_nesting(int depth) {
  if (depth > kMaxNesting) fail(ErrorKind::limit, "nesting passes the limit of ", kMaxNesting, " levels");
}

/// Counts one level of recursion while it lives.
class Level {
 public:
  explicit Level(int& depth) : depth_(depth) { require_nesting(++depth_); }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

/// For Jinja that is valid, but that we do not run.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorKind::unsupported, parts..., " is not supported");
}

/// Runs `action`, and starts any error with the value that `line` has by then.
template <class Action>
auto citing_line(const int& line, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "line ", line, ": ", error.what());
  }
}

}  // namespace tokengraft::jinja
