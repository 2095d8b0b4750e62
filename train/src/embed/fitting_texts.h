#pragma once

#include "tokengraft/io/documents.h"

#include "embed/static_table.h"

namespace tokengraft {

/// What a static table is fitted on, in its own ids, without the unknown token.
struct FittingTexts {
  /// Distinct lines of the corpus, with long ones in parts, in an order that their content alone decides.
  TokenLists lines;
  std::int64_t held_out = 0;  ///< So many first lines only judge the fit.
  /// A few tokens of a line, with tokens put among them that the lines hold seldom or never.
  TokenLists probes;
};

/// Takes at most about `budget` tokens, of which each text costs `frame` more than its own. Of a larger corpus it takes
/// an even sample, in one pass.
FittingTexts choose_fitting_texts(const Corpus& corpus, const TokenizerSpec& spec, std::int64_t budget,
                                  std::int64_t frame, std::int64_t longest);

}  // namespace tokengraft
