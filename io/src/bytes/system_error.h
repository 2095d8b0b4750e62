#pragma once

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string_view>

#include "tokengraft/core/error.h"

namespace tokengraft {

/// "Cannot write "x": No space left on device."
[[noreturn]] inline void fail_system(std::string_view action, const std::filesystem::path& path, int code = errno) {
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "Cannot ", action, " ", path, ": ", std::strerror(code),
       ".");
}

/// Runs `action`, and turns std::filesystem's exceptions into ours.
template <class Action>
auto with_system_errors(std::string_view verb, const Action& action) {
  try {
    return action();
  } catch (const std::filesystem::filesystem_error& error) {
    fail_system(verb, error.path1(), error.code().value());
  }
}

}  // namespace tokengraft
