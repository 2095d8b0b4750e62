#pragma once

#include "generate/job.h"

namespace tokengraft {

/// What the job's constraint allows after `reply`, less the barred ids: rising, distinct, and never none.
std::vector<std::int64_t> allowed_after(const GenerationJob& job, std::size_t prompt,
                                        std::span<const std::int64_t> reply);

/// The logits of `ids` alone, [n, ids]. Where they are few, the head computes no others.
at::Tensor logits_among(const Decoder& model, const at::Tensor& hidden, at::IntArrayRef ids,
                        const AdapterChoice& adapter);

}  // namespace tokengraft
