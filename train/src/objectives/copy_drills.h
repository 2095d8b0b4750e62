#pragma once

#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// `data`, where each document goes on with short stretches of itself, about `share` times its length in all. A
/// stretch's labels begin when two of its tokens have been read, which is when a reader can tell what is repeated.
/// Where a document leaves no room in the `context`, its end gives way.
BatchSource with_copy_drills(BatchSource data, double share, std::int64_t context, std::uint64_t seed);

/// An `ngram_guided_term` for those batches, with the counts of the plain `data`. Counts know nothing of the document,
/// so they have no say after two tokens that it has had before.
LossTerm ngram_guided_term_beside_drills(const BatchSource& data, const Decoder& model);

}  // namespace tokengraft
