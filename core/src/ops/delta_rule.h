#pragma once

#include "tokengraft/core/frozen_layers.h"

#include "ops/document_plan.h"

namespace tokengraft {

/// All of one dtype, which is at least f32.
struct DeltaInput {
  at::Tensor queries;     ///< [T, key_heads, key_dim]
  at::Tensor keys;        ///< The same, and of length 1 at most.
  at::Tensor values;      ///< [T, heads, value_dim]
  at::Tensor log_decays;  ///< [T, heads]
  at::Tensor strengths;   ///< [T, heads]
};

/// The gated delta rule: [T, heads, value_dim]. Each head's state S is zero at a document's start. At each token it is
/// multiplied by the decay, then S += strength * k (v - S^T k)^T, and the result is S^T q.
///
/// `state`, if it is not null, is that of a single document, [heads, key_dim, value_dim], and is brought up to date. It
/// starts undefined.
at::Tensor delta_rule(const DeltaInput& input, DocumentPlan& plan, at::Tensor* state, Ops ops);

}  // namespace tokengraft
