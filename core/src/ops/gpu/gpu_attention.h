#pragma once

#include <optional>

#include "ops/attention.h"

namespace tokengraft {

/// `attend` as one call of LibTorch's FlashAttention over all the documents, or nothing if that does not apply.
std::optional<at::Tensor> gpu_attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan,
                                     Ops ops);

}  // namespace tokengraft
