#include "plan/scripts.h"

#include <algorithm>
#include <cctype>

#include "tokengraft/core/error.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/core/trial.h"

namespace tokengraft {

std::string script_properties(const std::vector<std::string>& scripts) {
  std::string properties;
  for (const auto& name : scripts) {
    const auto property = "\\p{scx:" + name + "}";
    if (!std::ranges::all_of(name, [](unsigned char c) { return std::isalpha(c) != 0 || c == '_' || c == ' '; }) ||
        refusal_of([&] { text_pattern(property); })) {
      fail(ErrorKind::usage, "Unknown script ", in_quotes(name),
           ". Give its Unicode name, such as Greek, Cyrillic, Arabic, Devanagari, Han, Hangul or Latin.");
    }
    properties += property;
  }
  return properties;
}

}  // namespace tokengraft
