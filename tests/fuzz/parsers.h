#pragma once

#include <string_view>

namespace tokengraft::fuzz {

/// Gives `input` to the parser of that name, such as "safetensors", and uses what it reads. Returns false
/// if the parser refuses it with an Error. Any other exception is a fault, and passes through.
bool feed(std::string_view parser, std::string_view input);

}  // namespace tokengraft::fuzz
