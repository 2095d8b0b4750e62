#pragma once

#include <string_view>

namespace tokengraft::fuzz {

/// Gives `input` to "safetensors", "pickle", "blzt", "tokenizer" or "template", and uses what it reads. Returns false
/// if the parser refuses it with an Error. Any other exception is a fault, and passes through.
bool feed(std::string_view parser, std::string_view input);

}  // namespace tokengraft::fuzz
