#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tokengraft/core/tokenizer_spec.h"

// The places in tokenizer.json, other than its vocabulary, that name a token.

namespace tokengraft {

/// Makes a post-processor that frames text with `from` use `to` instead: before the text for a "bos", after it for an
/// "eos". For "pad" it sets the stored padding.
void point_role_at(TokenizerSpec& spec, const std::string& role, const std::string& from, const AddedToken& to);

/// Respells a token in the post-processor, the padding and the model's settings.
void respell_references(TokenizerSpec& spec, const std::string& from, const std::string& to);

/// Visits every id in a spec's `pipeline`: those of the post-processor, the padding and the unknown token.
void for_each_referenced_id(OrderedJson& pipeline, const std::function<void(OrderedJson& id)>& visit);

}  // namespace tokengraft
