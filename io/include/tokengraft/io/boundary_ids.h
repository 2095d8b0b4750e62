#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The ids that begin and end a model's texts.
struct BoundaryIds {
  std::optional<std::int64_t> bos;
  std::optional<std::int64_t> eos;
  std::vector<std::int64_t> end_ids;  ///< Every end id of the configs, the tokenizer and the chat template.
};

/// `bos` and `eos` are the tokenizer's. Where it names neither, or there is none, they are the configs'.
BoundaryIds boundary_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer);

/// The ids that the tokenizer puts before a text. GLM's puts two.
std::vector<std::int64_t> leading_ids(const std::optional<Tokenizer>& tokenizer);

/// What stands before a prompt: `leading_ids`, or BOS for a model whose generation config asks for that.
std::vector<std::int64_t> prompt_start_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer);

/// What stands before a text that is to be scored: `leading_ids`, else `start_id`.
std::vector<std::int64_t> start_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer);

/// The model's start token: BOS, else the first of `leading_ids`, else EOS.
std::optional<std::int64_t> start_id(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer);

/// Nothing if the checkpoint has no tokenizer, and so works on ids only.
std::optional<Tokenizer> find_tokenizer(const Checkpoint& checkpoint);

}  // namespace tokengraft
