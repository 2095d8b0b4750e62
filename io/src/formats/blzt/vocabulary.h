#pragma once

#include <cstdint>
#include <filesystem>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

/// BLZT's vocab.json as a byte-level BPE of `rows` tokens. An id that the file lacks is the token "<unk:ID>", which no
/// text encodes to.
TokenizerSpec read_blzt_vocabulary(const std::filesystem::path& path, std::int64_t rows);

}  // namespace tokengraft
