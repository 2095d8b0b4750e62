#pragma once

#include <cstdint>
#include <string>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The ways in which some architectures of transformers depend on ids, ties and names.
enum class Trait : std::uint8_t {
  counts_positions_from_padding,  ///< So another padding id would move every position.
  pools_at_largest_id,            ///< The end token must have the largest id.
  pools_there_if_end_is_2,        ///< The same, but only while the config gives 2 as the end id.
  marks_by_id_after_end,          ///< Every id from the end token on is a marker, known by its offset.
  hashes_ids,                     ///< Its other tables are looked up by a hash of the ids.
  has_rows_by_id_range,           ///< Ids from some point on take their rows from other tables.
  needs_tie_flag,                 ///< `tie_word_embeddings` says more than whether the head is tied.
  transposes_layers,              ///< Its linear layers are stored as [in, out].
  transposes_experts,             ///< So are the stacks of its experts' matrices.
  overflows_f16,                  ///< Its activations pass f16's range.
};

/// Whether the config, or one nested in it, is of an architecture with that trait.
bool has_trait(const OrderedJson& config, Trait trait);

/// Whether a tensor as it is stored is the weight of a module as transformers names it once it is loaded, which is how
/// an adapter knows it.
bool is_weight_of(const std::string& tensor, const std::string& module, const OrderedJson& config = {});

/// Whether a module of this name is a head.
bool is_head_name(const std::string& module);

/// For a model whose head is now stored, and differs from its table: makes every loader use it, and keeps what else was
/// tied.
void untie_head(Checkpoint& model, const std::string& table, const std::string& head);

}  // namespace tokengraft
