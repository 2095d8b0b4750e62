#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tokengraft {

/// Whether a regex is found in a text, which must be UTF-8.
using TextPattern = std::function<bool(std::string_view text)>;

/// `regex` has the syntax of those in a tokenizer.json, Unicode properties included. Throws if it is invalid.
TextPattern text_pattern(const std::string& regex);

}  // namespace tokengraft
