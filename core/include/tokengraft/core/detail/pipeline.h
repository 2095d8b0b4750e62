#pragma once

#include <string_view>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

/// The first step of that type in one stage ("decoder", "pre_tokenizer") of a tokenizer; null if there is none.
const OrderedJson* find_step(const TokenizerSpec& spec, const char* stage, std::string_view type);

/// A stage as a flat list of steps, and back.
OrderedJson steps_of(const TokenizerSpec& spec, const char* stage);
void set_steps(TokenizerSpec& spec, const char* stage, OrderedJson steps);

}  // namespace tokengraft
