#pragma once

#include <memory>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <catch2/catch_test_macros.hpp>

#include "tokengraft/core/decoder.h"

namespace tokengraft::testing {

inline constexpr auto kGpt2 = R"({"model_type": "gpt2", "vocab_size": 50, "n_embd": 20, "n_head": 2, "n_layer": 4})";
inline constexpr auto kLlama = R"({"model_type": "llama", "vocab_size": 50, "hidden_size": 21, "intermediate_size": 19,
  "num_hidden_layers": 4, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 74})";
inline constexpr auto kGemma = R"({"model_type": "gemma3_text", "vocab_size": 50, "hidden_size": 16,
  "intermediate_size": 24, "num_hidden_layers": 4, "head_dim": 8, "sliding_window": 5, "sliding_window_pattern": 2})";
inline constexpr auto kMoth = R"({"vocab_size": 50, "d_model": 16, "n_layers": 4, "n_heads": 4, "head_dim": 6,
  "kv_group": 2, "swa_window": 4})";

inline constexpr auto kGemma2 =
    R"({"model_type": "gemma2", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
  "num_hidden_layers": 2, "head_dim": 8, "sliding_window": 5, "query_pre_attn_scalar": 8, "attn_logit_softcapping": 1.5})";
inline constexpr auto kGemma4 = R"({"model_type": "gemma4_text", "vocab_size": 50, "vocab_size_per_layer_input": 50,
  "hidden_size": 16, "intermediate_size": 24, "hidden_size_per_layer_input": 3, "num_hidden_layers": 4, "head_dim": 8,
  "global_head_dim": 16, "sliding_window": 5, "num_kv_shared_layers": 2,
  "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"]})";
inline constexpr auto kLfm2 = R"({"model_type": "lfm2", "vocab_size": 50, "hidden_size": 20, "intermediate_size": 24,
  "num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1, "block_multiple_of": 4, "full_attn_idxs": [1]})";
inline constexpr auto kQwen35 =
    R"({"model_type": "qwen3_5_text", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
  "num_hidden_layers": 2, "full_attention_interval": 2, "head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
  "linear_key_head_dim": 9, "linear_value_head_dim": 70})";
inline constexpr auto kGptOss =
    R"({"model_type": "gpt_oss", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 12,
  "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "sliding_window": 5,
  "num_local_experts": 3, "num_experts_per_tok": 2, "rope_scaling": {"type": "yarn", "factor": 4}})";

inline DecoderConfig config_of(const char* json) { return read_decoder_config(parse_config(json, "config")); }

/// The same bf16 weights for the same config, whatever it computes in.
inline std::shared_ptr<Decoder> random_model(const DecoderConfig& config, at::ScalarType dtype = at::kFloat,
                                             Ops ops = Ops::tuned, at::Device device = at::kCPU) {
  auto generator = at::detail::createCPUGenerator(1);
  const auto read = [&](const std::string&, const std::vector<std::int64_t>& shape) {
    return (at::randn(shape, generator) * 0.3).to(device, at::kBFloat16);
  };
  return std::make_shared<Decoder>(config, read, dtype, ops);
}

inline std::vector<std::int64_t> some_ids(std::int64_t count) {
  std::vector<std::int64_t> ids(count);
  for (std::int64_t i = 0; i < count; ++i) ids[i] = (i * i + count) % 47;
  return ids;
}

/// The largest difference, relative to the largest value.
inline double error(const at::Tensor& ours, const at::Tensor& right) {
  REQUIRE(ours.sizes() == right.sizes());
  return ((ours - right).abs().max() / right.abs().max()).item<double>();
}

}  // namespace tokengraft::testing
