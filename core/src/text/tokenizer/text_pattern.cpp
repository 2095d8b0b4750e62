#include "tokengraft/core/text_pattern.h"

#include "text/tokenizer/pattern.h"

namespace tokengraft {

TextPattern text_pattern(const std::string& regex) {
  return [pattern = tokenizing::Pattern::regex(regex)](std::string_view text) {
    return pattern.find(text, 0).has_value();
  };
}

}  // namespace tokengraft
