#include "tokengraft/core/option_names.h"

#include <algorithm>
#include <cctype>

namespace tokengraft {
namespace {

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

/// The length of the quoted text that starts at `at`, or 0. An apostrophe starts and ends none.
std::size_t quoted_length(std::string_view text, std::size_t at) {
  if ((text[at] != '\'' && text[at] != '"') || (at > 0 && is_word(text[at - 1]))) return 0;
  for (auto end = at + 1; end < text.size(); ++end) {
    if (text[end] == text[at] && (end + 1 == text.size() || !is_word(text[end + 1]))) return end + 1 - at;
  }
  return 0;
}

}  // namespace

std::string spell_options(std::string_view message,
                          const std::function<std::optional<std::string>(const OptionMention&)>& spell) {
  std::string result;
  for (std::size_t at = 0; at < message.size();) {
    const auto end = message[at] == '`' ? message.find('`', at + 1) : std::string_view::npos;
    if (end != std::string_view::npos && end < message.find(' ', at)) {
      const std::string inner(message.substr(at + 1, end - at - 1));
      const auto sign = std::min(inner.find('='), inner.size());
      result +=
          spell({inner.substr(0, sign), inner.substr(std::min(sign + 1, inner.size()))}).value_or('`' + inner + '`');
      at = end + 1;
      continue;
    }
    const auto length = std::max<std::size_t>(quoted_length(message, at), 1);
    result += message.substr(at, length);
    at += length;
  }
  return result;
}

}  // namespace tokengraft
