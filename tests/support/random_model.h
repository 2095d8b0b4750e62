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
