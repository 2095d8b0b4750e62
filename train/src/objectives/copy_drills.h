#pragma once

#include "tokengraft/train/training_data.h"

namespace tokengraft {

struct CopyDrills {
  double share = 0;                   ///< Of a document's length, on average.
  std::int64_t context = 0;           ///< Where a document leaves no room in it, the document's end gives way.
  std::vector<std::int64_t> new_ids;  ///< Stretches that hold them are preferred. Rising.
  std::uint64_t seed = 0;
};

/// `data`, where each document goes on with short stretches of itself. A stretch's labels begin when two of its tokens
/// have been read, which is when a reader can tell what is repeated.
BatchSource with_copy_drills(BatchSource data, const CopyDrills& drills);

/// An `ngram_guided_term` for those batches, with the counts of the plain `data`. Counts know nothing of the document,
/// so they have no say after two tokens that it has had before.
LossTerm ngram_guided_term_beside_drills(const BatchSource& data, const Decoder& model);

}  // namespace tokengraft
