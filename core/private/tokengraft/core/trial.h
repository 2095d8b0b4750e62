#pragma once

#include <optional>
#include <string>

#include "tokengraft/core/error.h"

// Some questions are answered only by trying: whether a chat template takes a conversation, or whether we can run a
// model that is only being edited. A refusal is then the answer. A failed read is none, and is thrown on.
namespace tokengraft {

/// The message with which `attempt` is refused; nothing if it is not.
template <class Attempt>
std::optional<std::string> refusal_of(const Attempt& attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return error.what();
  }
}

/// What `attempt` gives; nothing if it is refused.
template <class Attempt>
auto unless_refused(const Attempt& attempt) {
  std::optional<decltype(attempt())> result;
  refusal_of([&] { result.emplace(attempt()); });
  return result;
}

}  // namespace tokengraft
