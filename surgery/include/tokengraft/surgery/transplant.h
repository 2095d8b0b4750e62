#pragma once

#include <cstdint>

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

struct TransplantOptions {
  InitOptions init;              ///< Its donor is set for you.
  std::int64_t multiple_of = 1;  ///< Pads the table to a multiple of this.
  TableHints hints;
  /// Lets the result draft for the donor in speculative decoding. It gets the donor's count of rows, the tokens that
  /// the donor puts around a text, its chat template or none, and its end ids. No token of its own follows the donor's.
  bool draft = false;
};

/// Plans giving `base` the tokenizer of `donor`, with the donor's ids. A token keeps the row of the old one with the
/// same bytes, and a special token that of the old one with the same role. Special tokens that the model cannot do
/// without, and the donor lacks, follow the donor's last id. Only "omp" and "linear" read the donor's weights.
VocabEdit transplant(const Checkpoint& base, const Checkpoint& donor, TransplantOptions options = {});

}  // namespace tokengraft
