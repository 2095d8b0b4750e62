#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <torch/nn/module.h>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/core/kv_cache.h"
#include "tokengraft/core/packed_tokens.h"

namespace tokengraft {

class DecoderBlock;
class Llopa;

/// Returns the tensor that a checkpoint holds under `name`, on the model's device, or throws if it has not `shape`.
using WeightReader = std::function<at::Tensor(const std::string& name, const std::vector<std::int64_t>& shape)>;

/// Returns what to add to `hidden` [T, d] on entry to a layer. `state` is null in a pass without a cache; with one it
/// starts empty, and is the function's own to keep from call to call.
using ResidualAddition =
    std::function<at::Tensor(const at::Tensor& hidden, const PackedTokens& tokens, std::any* state)>;

/// Layers [begin, end).
struct LayerRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The one decoder. Its weights are frozen, and every step is differentiable in its input and in any adapter.
/// `forward` is `embed`, `run_layers` and `final_norm`; `logits` is apart so that it can run on few rows at a time.
class Decoder : public torch::nn::Module {
 public:
  /// Computes in `dtype`. Keeps the matrices that `read` returns as they are: no initialiser runs, nothing is copied.
  Decoder(DecoderConfig config, const WeightReader& read, at::ScalarType dtype);

  /// The last hidden states, [T, d]. With a cache, `tokens` continue its one document, and no gradient is recorded.
  [[nodiscard]] at::Tensor forward(const PackedTokens& tokens, KvCache* cache = nullptr) const;

  /// [n, d] last hidden states to [n, V], soft cap included.
  [[nodiscard]] at::Tensor logits(const at::Tensor& hidden) const;

  /// The residual stream before the first layer. Refuses ids past the table and positions past the context.
  [[nodiscard]] at::Tensor embed(const PackedTokens& tokens) const;

  /// Takes the residual stream of `tokens` through some layers. Other layers may have been given other tokens.
  [[nodiscard]] at::Tensor run_layers(at::Tensor hidden, const PackedTokens& tokens, LayerRange range,
                                      KvCache* cache = nullptr) const;

  [[nodiscard]] at::Tensor final_norm(const at::Tensor& hidden) const { return final_norm_(hidden); }

  /// False inside a group of layers that share keys, which must run together.
  [[nodiscard]] bool can_start_at(std::int64_t layer) const;

  [[nodiscard]] FrozenTable& input_table() { return *table_; }
  [[nodiscard]] FrozenLinear& head() { return *head_; }
  [[nodiscard]] const FrozenTable& input_table() const { return *table_; }
  [[nodiscard]] const FrozenLinear& head() const { return *head_; }

  /// A layer's four products: attention's input and output, then the MLP's.
  [[nodiscard]] std::vector<FrozenLinear*> linears(std::int64_t layer);

  /// What is added to the residual stream before a layer's attention, one after another in the order of their names.
  [[nodiscard]] std::map<std::string, ResidualAddition>& additions(std::int64_t layer);

  [[nodiscard]] const DecoderConfig& config() const { return config_; }
  [[nodiscard]] at::ScalarType dtype() const { return dtype_; }
  [[nodiscard]] at::Device device() const { return table_->table().weight.device(); }

  /// Set by `install_llopa`. `forward` stays the ordinary pass: see llopa.h.
  std::shared_ptr<const Llopa> llopa;

 private:
  [[nodiscard]] DecoderBlock& block(std::int64_t layer) const;

  DecoderConfig config_;
  at::ScalarType dtype_;
  std::shared_ptr<FrozenTable> table_;
  std::shared_ptr<FrozenTable> positions_;
  std::vector<std::shared_ptr<DecoderBlock>> blocks_;
  std::function<at::Tensor(const at::Tensor&)> final_norm_;
  std::shared_ptr<FrozenLinear> head_;
};

}  // namespace tokengraft
