#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tokengraft/core/tokenizer.h"

#include "learn/passages.h"
#include "plan/spelling.h"

namespace tokengraft {

using WordCounts = std::vector<std::pair<std::string, std::int64_t>>;

/// Each distinct pre-token of `corpus`, in the vocabulary's spelling, with how often it occurs; sorted. Where the
/// tokenizer leaves text whole, words start at its space mark and end with their line.
WordCounts count_words(const Passages& corpus, const Tokenizer& tokenizer, const Spelling& spelling);

}  // namespace tokengraft
