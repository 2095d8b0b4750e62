#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <torch/library.h>

#include "ops/cache_plan.h"
#include "ops/gpu/gpu_attention.h"

namespace tokengraft {
namespace {

std::int64_t flash_calls = 0;

/// FlashAttention on documents of any lengths, as its source defines it: a document's last query belongs to its last
/// key, and a window counts the keys before a query's own.
void flash_on_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  ++flash_calls;
  const auto given = [&](const char* name) { return (*stack)[op.schema().argumentIndexWithName(name).value()]; };
  const auto documents = [&](const char* name, const char* starts, const char* longest) {
    REQUIRE(given(starts).toTensor().scalar_type() == at::kInt);
    REQUIRE(given(starts).toTensor().is_contiguous());
    const auto bounds = given(starts).toTensor().to(at::kLong);
    REQUIRE(bounds.diff().max().item<std::int64_t>() == given(longest).toInt());
    REQUIRE(bounds[-1].item<std::int64_t>() == given(name).toTensor().size(0));
    return given(name).toTensor().transpose(0, 1).tensor_split(bounds.slice(0, 1, -1), 1);
  };
  const auto queries = documents("query", "cum_seq_q", "max_q");
  const auto keys = documents("key", "cum_seq_k", "max_k");
  const auto values = documents("value", "cum_seq_k", "max_k");
  const auto window = given("window_size_left").toInt();
  std::vector<at::Tensor> results;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    auto seen = at::ones({queries[i].size(1), keys[i].size(1)}, at::kBool);
    const auto earlier = seen.size(1) - seen.size(0);
    if (given("is_causal").toBool()) seen.tril_(earlier);
    if (window >= 0) seen.triu_(earlier - window);
    results.push_back(at::scaled_dot_product_attention(queries[i], keys[i], values[i], seen, 0, /*is_causal=*/false,
                                                       given("scale").toDouble(), /*enable_gqa=*/true));
  }
  stack->assign(op.schema().returns().size(), at::cat(results, 1).transpose(0, 1));
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<&flash_on_the_cpu>());
}

TEST_CASE("texts with caches take one call of FlashAttention, and get what each does alone") {
  AttentionConfig config;
  config.heads = 6;
  config.kv_heads = 2;
  config.head_dim = 8;
  config.scale = 0.3;
  config.window = GENERATE(0, 5);
  const std::int64_t guesses = GENERATE(0, 3);
  at::manual_seed(0);
  const auto drawn = [](std::int64_t tokens, std::int64_t heads) { return at::randn({tokens, heads, 8}, at::kDouble); };
  std::vector<AttentionInput> documents;
  std::vector<at::Tensor> right;
  for (const auto& [queries, keys] :
       {std::pair<std::int64_t, std::int64_t>{1, 5}, {1 + guesses, 2 + 3 * guesses}, {1, 1}}) {
    documents.push_back({drawn(queries, 6), {drawn(keys, 2), drawn(keys, 2)}});
    DocumentPlan alone({queries}, at::kCPU);
    right.push_back(attend(documents.back(), config, alone, Ops::reference));
  }
  CachePlan plan;
  flash_calls = 0;
  CHECK(at::allclose(flash_attend_each(documents, config, plan), at::cat(right), 0, 1e-12));
  CHECK(flash_calls == 1);
}

}  // namespace
}  // namespace tokengraft
