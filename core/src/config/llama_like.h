#pragma once

#include <functional>

#include "config/families.h"
#include "config/rope_fields.h"

// What the families that descend from Llama have in common.
namespace tokengraft {

/// What transformers takes for a key that a config leaves out. A 0 is derived from the other sizes.
struct Defaults {
  std::int64_t vocab_size = 32000;
  std::int64_t hidden_size = 4096;
  std::int64_t intermediate_size = 11008;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t context = 2048;
  double norm_epsilon = 1e-6;
  std::optional<bool> attention_bias;                 ///< Nothing for a family that has no such key.
  std::optional<RopeDefaults> rope = RopeDefaults();  ///< Nothing leaves RoPE to the caller.
};

/// Layers of attention and a gated MLP, with no windows, under Llama's names.
DecoderConfig read_llama_like(const ConfigFields& fields, const Defaults& defaults);

/// Makes an encoder of such layers.
void see_both_ways(DecoderConfig& config, const EncoderConfig& encoder);

using LayerRule = std::function<bool(std::int64_t layer)>;

/// Which layers have the type `other`, and not full attention: as `layer_types` lists them, or else by `rule`.
std::vector<bool> layers_of_type(const ConfigFields& fields, const DecoderConfig& config, const std::string& other,
                                 const LayerRule& rule);

/// Gives `window` to the sliding layers, as `layers_of_type` finds them.
void set_windows(const ConfigFields& fields, DecoderConfig& config, std::int64_t window, const LayerRule& rule);

/// Gives all layers the config's `sliding_window`, if it has one.
void read_common_window(const ConfigFields& fields, DecoderConfig& config, std::int64_t fallback = 0);

}  // namespace tokengraft
