#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tokengraft {

class Tokenizer;

/// Engram's id map: for each token, an id shared by all that differ only in case, accents, Unicode form or spaces.
/// Ids are numbered by first appearance.
std::vector<std::int64_t> compress_ids(const Tokenizer& tokenizer);

/// The id map after a vocabulary edit. `kept[id]` is the old id that a row keeps, or -1 for a new row.
/// Kept rows keep their compressed ids. A new token joins the id of its normal form, or takes a fresh one, as does
/// a row with no token. The tokenizers are null for a model that has none.
std::vector<std::int64_t> extend_compressed_ids(std::span<const std::int64_t> old_map,
                                                std::span<const std::int64_t> kept, const Tokenizer* before,
                                                const Tokenizer* after);

}  // namespace tokengraft
