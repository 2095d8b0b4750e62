#pragma once

#include <optional>

#include "ops/attention.h"

namespace tokengraft {

/// The tuned `attend`, or nothing where there is none for this input.
std::optional<at::Tensor> cpu_attend(const AttentionInput& input, const AttentionConfig& config,
                                     std::span<const std::int64_t> lengths, Ops ops);

/// The same for `attend_each`, where each document has one query.
std::optional<at::Tensor> cpu_attend_singly(std::span<const AttentionInput> inputs, const AttentionConfig& config,
                                            Ops ops);

}  // namespace tokengraft
