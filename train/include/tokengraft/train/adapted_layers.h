#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "tokengraft/train/adapter.h"

// Adapters for a model of your own. Each freezes the layers that it wraps and leaves them to their owner, so its
// `parameters()` are only those that train. Make it once the layers are on their device.
namespace tokengraft {

class RowOverlay;

class LoraLinearImpl : public torch::nn::Module {
 public:
  /// Plain LoRA, of `lora`'s rank, scale and dropout. Give each layer its own seed.
  LoraLinearImpl(torch::nn::Linear base, Lora lora, std::uint64_t seed = 0);

  /// [..., in] to [..., out].
  [[nodiscard]] at::Tensor forward(const at::Tensor& input);

  at::Tensor a;  ///< [rank, in]
  at::Tensor b;  ///< [out, rank]

 private:
  torch::nn::Linear base_;
  Lora lora_;
};
TORCH_MODULE(LoraLinear);

/// Trains the rows of `ids` in a table and in its head. If the two share their weight, they share the trained rows.
class TokenRowsImpl : public torch::nn::Module {
 public:
  TokenRowsImpl(torch::nn::Embedding table, const std::vector<std::int64_t>& ids, torch::nn::Linear head = nullptr);

  /// Stands in for the table: ids [...] to [..., d].
  [[nodiscard]] at::Tensor forward(const at::Tensor& ids);

  /// Stands in for the head, bias included: [..., d] to [..., V].
  [[nodiscard]] at::Tensor logits(const at::Tensor& hidden);

  /// Writes the trained rows into the layers' own weights. Every other row keeps its bits.
  void merge();

 private:
  torch::nn::Embedding table_;
  torch::nn::Linear head_;
  std::shared_ptr<RowOverlay> over_table_;
  std::shared_ptr<RowOverlay> over_head_;
};
TORCH_MODULE(TokenRows);

}  // namespace tokengraft
