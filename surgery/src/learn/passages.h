#pragma once

#include <functional>

#include "tokengraft/io/documents.h"

namespace tokengraft {

using VisitPassage = std::function<void(const Passage&)>;

/// Streams a corpus, or a part of one.
using Passages = std::function<void(const VisitPassage&)>;

/// `corpus` must outlive the result.
inline Passages passages_of(const Corpus& corpus) {
  return [&corpus](const VisitPassage& visit) { corpus.for_each_passage(visit); };
}

}  // namespace tokengraft
