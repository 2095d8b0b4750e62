#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tokengraft/core/json.h"

namespace tokengraft {

inline constexpr const char* kSpace = " \t\r\n";

/// How a chat template writes values.
struct LiteralSyntax {
  /// Otherwise it may also be Python's, with (a=1) for an object, and keys need no quotes.
  bool is_json = true;
  std::string quote;  ///< If not empty, it stands on both sides of a string that has no escapes.

  /// Takes a value in brackets off the front of `text`. Nothing if there is none, or it is malformed.
  [[nodiscard]] std::optional<Json> take(std::string_view& text) const;
};

}  // namespace tokengraft
