#pragma once

#include <string_view>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

/// The first step of that type in one stage ("decoder", "pre_tokenizer") of a tokenizer; null if there is none.
const OrderedJson* find_step(const TokenizerSpec& spec, const char* stage, std::string_view type);

/// A stage as a flat list of steps, and back.
OrderedJson steps_of(const TokenizerSpec& spec, const char* stage);
void set_steps(TokenizerSpec& spec, const char* stage, OrderedJson steps);

/// `kind` is "String" or "Regex".
inline OrderedJson replace_step(const char* kind, const std::string& pattern, const std::string& content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

/// Where an added word takes its own space, as "▁cat" does, a letter stands before it, and `single_word` would never
/// let it match. The first of these steps puts a gap there, in the normalizer, and the second takes it out again, in
/// the pre-tokenizer. Together they change no id.
OrderedJson word_gap_step();
OrderedJson word_gap_removal_step();
bool is_word_gap_step(const OrderedJson& step);

}  // namespace tokengraft
