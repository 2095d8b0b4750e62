#include "ops/gpu/gpu_attention.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/faster_dtype.h"

#include "ops/cache_plan.h"
#include "ops/gpu/gpu_module.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

/// For a batch of full sequences the plain version is one call too, and LibTorch may give that to cuDNN, which is
/// faster. But cuDNN compiles for each new shape, so it gets only those that a run repeats: training, at a round
/// length. At one token less, such as 511, its backward pass has been reported to give NaN.
bool is_regular_batch(const AttentionInput& input, const AttentionConfig& config, const DocumentPlan& plan) {
  constexpr std::int64_t kRoundLength = 512;
  const auto length = plan.lengths().front();
  return needs_gradient(input.queries) && config.causal && (config.window == 0 || length <= config.window) &&
         length % kRoundLength == 0 && std::ranges::count(plan.lengths(), length) == std::ssize(plan.lengths());
}

}  // namespace

bool suits_flash_attention(const AttentionInput& input, const AttentionConfig& config, Ops ops) {
  const auto& queries = input.queries;
  return ops == Ops::tuned && queries.is_cuda() && queries.scalar_type() == at::kBFloat16 &&
         faster_dtype(queries.device()) == at::kBFloat16 && config.head_dim <= 256 && config.head_dim % 8 == 0 &&
         config.score_cap == 0 && !config.sinks && !input.shared.keys.defined() && !input.relative_bias.defined();
}

CudnnAttentionGuard::CudnnAttentionGuard(const at::Tensor& queries, bool masked)
    : turned_off_(queries.is_cuda() && queries.scalar_type() == at::kBFloat16 &&
                  at::globalContext().userEnabledCuDNNSDP() && (masked || !gpu::has_kernels(queries))) {
  if (turned_off_) at::globalContext().setSDPUseCuDNN(false);
}

CudnnAttentionGuard::~CudnnAttentionGuard() {
  if (turned_off_) at::globalContext().setSDPUseCuDNN(true);
}

std::optional<at::Tensor> gpu_attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan,
                                     Ops ops) {
  if (!suits_flash_attention(input, config, ops) || is_regular_batch(input, config, plan)) return std::nullopt;

  // One document is a batch of one, whose last query belongs to the last key. It needs no list of starts.
  const bool single = plan.lengths().size() == 1;
  const auto shaped = [&](const at::Tensor& x) { return single ? x.unsqueeze(0) : x; };
  const auto starts = single ? std::nullopt : std::optional(plan.starts());
  const auto longest = std::ranges::max(plan.lengths());
  const auto reach = config.window > 0 && input.queries.size(0) > 1 ? config.window - 1 : -1;
  const auto results = at::_flash_attention_forward(
      shaped(input.queries), shaped(input.own.keys), shaped(input.own.values), starts, starts, longest,
      single ? input.own.keys.size(0) : longest, /*dropout_p=*/0, config.causal, /*return_debug_mask=*/false,
      std::optional<double>(config.scale), reach, config.causal ? -1 : reach);
  return std::get<0>(results).reshape({input.queries.size(0), -1});
}

at::Tensor flash_attend_each(std::span<const AttentionInput> documents, const AttentionConfig& config,
                             CachePlan& plan) {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  for (const auto& document : documents) {
    queries = std::max(queries, document.queries.size(0));
    keys = std::max(keys, document.own.keys.size(0));
  }
  const auto all = joined_documents(documents);
  const auto& starts = plan.starts(documents);
  // A single query is given no key outside its window, and without a window it gets the kernel for decoding.
  const auto reach = config.window > 0 && queries > 1 ? config.window - 1 : -1;
  const auto results = at::_flash_attention_forward(all.queries, all.own.keys, all.own.values, starts[0], starts[1],
                                                    queries, keys, /*dropout_p=*/0, /*is_causal=*/true,
                                                    /*return_debug_mask=*/false, std::optional<double>(config.scale),
                                                    reach, /*window_size_right=*/-1);
  return std::get<0>(results).flatten(1);
}

}  // namespace tokengraft
