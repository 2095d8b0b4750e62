#pragma once

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/frozen_layers.h"

#include "ops/document_plan.h"

namespace tokengraft {

/// Each [tokens, kv_heads, head_dim].
struct KeysValues {
  at::Tensor keys;
  at::Tensor values;
};

/// For a single document, `own` and `shared` may start with earlier tokens. A single query sees all that it is given,
/// in any order.
struct AttentionInput {
  at::Tensor queries;  ///< [T, heads, head_dim]
  KeysValues own;
  KeysValues shared;  ///< May be undefined.
  at::Tensor sinks;   ///< [heads], at least f32, or undefined.
  /// Likewise [heads, 2 r + 1], for attention that is not causal. Entry r + n joins the score of a key that comes n
  /// tokens after the query, and further keys take the outermost.
  at::Tensor relative_bias;
};

/// Attention within documents: [T, heads * head_dim].
at::Tensor attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan, Ops ops);

class CachePlan;

/// Whether many documents share each of LibTorch's calls. The CPU's own kernels instead read each cache where it lies.
inline bool shares_calls(const at::Tensor& x, Ops ops) { return !x.is_cpu() || ops == Ops::reference; }

/// The same for documents that each have keys of their own, as from their caches.
at::Tensor attend_each(std::span<const AttentionInput> documents, const AttentionConfig& config, CachePlan& plan,
                       Ops ops);

}  // namespace tokengraft
