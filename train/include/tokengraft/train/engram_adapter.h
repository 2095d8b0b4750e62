#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/engram.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The shape of an Engram adapter. What is unset is chosen to suit the model.
struct EngramRecipe {
  std::vector<std::int64_t> layers;                 ///< Zero-based and distinct.
  std::optional<std::vector<std::int64_t>> orders;  ///< Lengths of the n-grams: 2 and 3.
  std::optional<std::int64_t> heads;                ///< For each order: 8.
  std::optional<std::int64_t> rows;                 ///< Of each head: as many as the model has tokens.
  std::optional<std::int64_t> head_width;           ///< So that all heads together are about as wide as the model.
  std::uint64_t seed = 0;
  bool table_on_host = false;  ///< The tables stay on the CPU, whatever the model's device.
};

/// Trainable modules for AdapterOptions::engrams, by layer, which change no logit. They are DeepSeek's, with the ids of
/// `base`'s tokenizer compressed. A layer that has an Engram module of its own, as moth's do, gets a copy of that one.
std::map<std::int64_t, Engram> make_engrams(const Checkpoint& base, const Decoder& model, const EngramRecipe& recipe);

/// Throws unless `model` has that layer and that width, and any module of its own there has that config.
void require_engram_fit(const EngramConfig& config, std::int64_t layer, const DecoderConfig& model);

}  // namespace tokengraft
