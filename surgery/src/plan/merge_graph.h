#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

#include "plan/spelling.h"

namespace tokengraft {

/// A BPE's merges, by id.
struct MergeGraph {
  static constexpr std::int64_t kNone = -1;
  using Parts = std::array<std::int64_t, 2>;
  struct Merge {
    Parts parts;
    std::int64_t result = kNone;
  };

  /// `spec` must be one that Tokenizer accepts.
  MergeGraph(const TokenizerSpec& spec, const Spelling& spelling);

  std::vector<Merge> merges;  ///< In the order of `spec.merges`.
  /// For each id, the two tokens that it is made from, or kNone twice. Several merges may give one token, but the
  /// tokenizer only ever makes it by one of them: no merge outside a token's text changes the order of those inside.
  std::vector<Parts> parts;
};

}  // namespace tokengraft
