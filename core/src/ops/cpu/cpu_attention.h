#pragma once

#include <optional>

#include "ops/attention.h"

namespace tokengraft {

/// The tuned `attend`, or nothing where there is none for this input.
std::optional<at::Tensor> cpu_attend(const AttentionInput& input, const AttentionConfig& config,
                                     std::span<const std::int64_t> lengths, Ops ops);

}  // namespace tokengraft
