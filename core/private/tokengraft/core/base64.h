#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tokengraft {

std::string to_base64(std::string_view bytes);

/// Nothing if `text` has a character that is no digit of base64.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace tokengraft
