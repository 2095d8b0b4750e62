#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer.h"

namespace tokengraft {

/// The tokens of `text` after `prompt`, whose own are `prompt_ids`. Encoded alone, a completion may gain a leading
/// space. So it is taken from the whole, unless a token straddles the two.
inline std::vector<std::int64_t> completion_ids(const Tokenizer& tokenizer, const std::string& prompt,
                                                const std::vector<std::int64_t>& prompt_ids, const std::string& text) {
  auto whole = tokenizer.encode(prompt + text, {.add_special_tokens = false});
  const auto [rest, first] = std::ranges::mismatch(prompt_ids, whole);
  if (rest != prompt_ids.end()) return tokenizer.encode(text, {.add_special_tokens = false});
  whole.erase(whole.begin(), first);
  return whole;
}

}  // namespace tokengraft
