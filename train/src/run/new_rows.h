#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// The ids in a run's data whose rows have never trained. Each list rises.
struct NewRows {
  NewRows(const Checkpoint& base, const TrainingData& data);

  std::vector<std::int64_t> recorded;  ///< Added by edits.
  std::vector<std::int64_t> chat;      ///< The chat template's, as `untrained_chat_ids` finds them.
};

/// Adds those of `ids` that `list` lacks.
void append_missing(std::vector<std::int64_t>& list, std::span<const std::int64_t> ids);

/// Those of `ids` whose input rows `adapter` does not train.
std::vector<std::int64_t> frozen_among(std::vector<std::int64_t> ids, const Adapter& adapter);

/// The tokens that edits added whose rows `adapter` trains, though neither `data` held them nor that of the adapter
/// that it started from. Such a row moves all the same, as the head learns not to write it.
std::vector<std::int64_t> unseen_rows(const Checkpoint& base, const Adapter& adapter, const TrainingData& data,
                                      const std::optional<AdapterFiles>& start);

/// An adapter with the weights of `adapter` that trains the rows of `ids` too, as far as PEFT's files can hold them: a
/// head with LoRA takes no rows, and nor does a table that is tied to one.
std::shared_ptr<Adapter> with_rows(const std::shared_ptr<Adapter>& adapter, std::span<const std::int64_t> ids);

/// A model cannot learn to end its turn with a token whose row is frozen where it was initialised.
void require_trained_chat_tokens(const Checkpoint& base, const Adapter& adapter, const NewRows& rows);

}  // namespace tokengraft
