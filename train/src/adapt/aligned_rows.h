#pragma once

#include "tokengraft/train/adapter.h"

#include "adapt/translation_examples.h"

namespace tokengraft {

/// Each of `rows` as the mix of the frozen rows of the tokens that it translates, in the examples from `first` on. One
/// that is not in them gets the mean of those that it is a stem of, or else stays. F32, on the CPU.
at::Tensor aligned_rows(const TrainedRows& rows, const TranslationExamples& examples, std::int64_t first);

}  // namespace tokengraft
