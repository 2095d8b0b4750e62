#pragma once

#include <optional>

#include "tokengraft/train/distill.h"
#include "tokengraft/train/embedder.h"

namespace tokengraft {

/// What the edit that `plan` gives does to an embedding model's vectors for text that it was not made from: it is
/// planned again without a tenth of the corpus's lines, 100 at most, and judged on those. So `corpus` must be
/// `rereadable`. Nothing if it has fewer than 10 distinct lines.
std::optional<VectorAgreement> edit_cost(const Checkpoint& base, const Corpus& corpus,
                                         const std::function<VocabEdit(const Corpus&)>& plan,
                                         const LoadOptions& options = {});

/// Distinct lines that are not blank: the same ones whatever their order, and `most` at most.
std::vector<std::string> sample_lines(const Corpus& corpus, std::size_t most);

}  // namespace tokengraft
