#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// One of the ways of splitting text that llama.cpp has for byte-level BPE.
struct GgufPreTokenizer {
  std::vector<std::string_view> names;  ///< For `tokenizer.ggml.pre`. We write the first.
  OrderedJson steps;                    ///< As a tokenizer.json lists them.
  bool whole_words = false;             ///< `ignore_merges`
  bool adds_start = false;              ///< Where the file does not say.
  bool by_case = false;                 ///< It tells upper from lower case, which llama.cpp does in ASCII alone.
};

/// The writer looks a tokenizer's steps up in it, and the reader a file's name.
const std::vector<GgufPreTokenizer>& gguf_pre_tokenizers();

}  // namespace tokengraft
