#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tokengraft/core/decoder.h"

#include "decoder/module_reader.h"
#include "decoder/token_ops.h"

namespace tokengraft {

/// What the layers of one pass hand on to each other.
struct Pass {
  const DecoderConfig& config;
  const PackedTokens& tokens;
  KvCache* cache;
  KeysValues shared;  ///< Those of the current group of layers.
};

class DecoderBlock : public torch::nn::Module {
 public:
  DecoderBlock(const ModuleReader& reader, std::int64_t index);

  [[nodiscard]] at::Tensor forward(at::Tensor hidden, const Rotation& rotate, Pass& pass) const;

  std::shared_ptr<FrozenLinear> qkv;  ///< Gives queries, keys, values, then any shared keys and values.
  std::shared_ptr<FrozenLinear> attention_output;
  std::shared_ptr<FrozenLinear> mlp_input;
  std::shared_ptr<FrozenLinear> mlp_output;
  std::map<std::string, ResidualAddition> additions;

 private:
  [[nodiscard]] at::Tensor attention(const at::Tensor& normed, const Rotation& rotate, Pass& pass) const;

  std::int64_t index_;
  Norm attention_norm_;
  Norm mlp_norm_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<Norm> attention_output_norm_;
  std::optional<Norm> mlp_output_norm_;
};

}  // namespace tokengraft
