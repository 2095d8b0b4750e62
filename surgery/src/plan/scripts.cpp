#include "plan/scripts.h"

#include <algorithm>
#include <cctype>

#include "tokengraft/core/error.h"
#include "tokengraft/core/text_pattern.h"

namespace tokengraft {

std::string script_properties(const std::vector<std::string>& scripts) {
  std::string properties;
  for (const auto& name : scripts) {
    const auto refuse = [&] {
      fail(ErrorKind::usage, "Unknown script ", in_quotes(name),
           ". Give its Unicode name, such as Greek, Cyrillic, Arabic, Devanagari, Han, Hangul or Latin.");
    };
    if (!std::ranges::all_of(name, [](unsigned char c) { return std::isalpha(c) != 0 || c == '_' || c == ' '; }))
      refuse();
    const auto property = "\\p{scx:" + name + "}";
    try {
      text_pattern(property);
    } catch (const Error&) {
      refuse();
    }
    properties += property;
  }
  return properties;
}

}  // namespace tokengraft
