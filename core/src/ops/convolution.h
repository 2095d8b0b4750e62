#pragma once

#include "tokengraft/core/frozen_layers.h"

#include "ops/document_plan.h"

namespace tokengraft {

/// Each channel of [T, channels] alone: the sum of the last few tokens of the document, weighted by `taps`
/// [count, channels], of which the last is for the token itself.
///
/// `history`, if it is not null, holds the tokens before those of a single document, and is brought up to date. It
/// starts undefined.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, DocumentPlan& plan, at::Tensor* history, Ops ops);

}  // namespace tokengraft
