#pragma once

#include "tokengraft/train/adapter.h"
#include "tokengraft/train/loss.h"

#include "support/random_model.h"

namespace tokengraft::testing {

inline constexpr auto kCapped =
    R"({"model_type": "gemma3_text", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
  "num_hidden_layers": 2, "head_dim": 8, "final_logit_softcapping": 2.0})";

inline AdapterOptions rows_and_lora(double dropout = 0) {
  return {.rows = {9, 3, 13, 49}, .lora = Lora{.rank = 3, .dropout = dropout}};
}

inline AdapterOptions dora_and_modules(double dropout = 0) {
  return {.lora = Lora{.rank = 3, .dropout = dropout, .dora = true}, .modules = {"norms", "1"}};
}

/// Moves every parameter, since a new adapter's B is zero and hides most gradients.
inline std::shared_ptr<Adapter> moved_adapter(const std::shared_ptr<Decoder>& model, const AdapterOptions& options) {
  auto adapter = attach(model, options);
  auto generator = at::detail::createCPUGenerator(2);
  for (const auto& each : adapter->parameters()) each.detach().add_(at::randn(each.sizes(), generator) * 0.1);
  return adapter;
}

inline Batch some_batch(const std::vector<std::int64_t>& lengths = {9, 1, 12}) {
  std::vector<std::vector<std::int64_t>> documents;
  for (const auto length : lengths) documents.push_back(some_ids(length));
  auto batch = Batch::of(PackedTokens::pack(documents));
  batch.labels.narrow(0, 2, 3).fill_(kNoLabel);
  return batch;
}

inline at::Tensor gradient_of(Adapter& adapter, const at::Tensor& value) {
  adapter.zero_grad();
  value.backward();
  std::vector<at::Tensor> parts;
  for (const auto& each : adapter.parameters()) parts.push_back(each.grad().flatten());
  return at::cat(parts);
}

}  // namespace tokengraft::testing
