#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/row_init.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// The most rows that an edit may give a table.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 24;

/// What comes with a tokenizer that is another one altogether.
struct TokenizerSwap {
  std::map<std::string, Bytes> files;  ///< They replace every file of the old tokenizer.
  /// An old id to the new one that the configs should give for it. Ids that have none are taken out of them.
  std::map<std::int64_t, std::int64_t> successors;
  std::vector<std::int64_t> end_ids;  ///< Generation stops on these too.
  /// The new ids for the text that some old ones spell.
  std::function<std::vector<std::int64_t>(const std::vector<std::int64_t>&)> respell;
};

/// A planned change of vocabulary. Planning reads no weights and changes nothing; `apply` carries it out.
struct VocabEdit {
  static constexpr std::int64_t kFresh = -1;
  using TokenIds = std::vector<std::pair<std::string, std::int64_t>>;

  std::int64_t old_rows = 0;
  std::int64_t old_token_rows = 0;  ///< Fresh rows are fitted to these.
  std::vector<std::int64_t> kept;   ///< For each new id, the old id whose row it keeps, or kFresh.
  std::shared_ptr<const RowInitializer> initializer;
  std::optional<TokenizerUpdate> tokenizer;  ///< Empty if the tokenizer does not change.
  std::optional<TokenizerSwap> swap;
  TableHints hints;
  std::vector<std::filesystem::path> sources;  ///< Any donor and corpus, which `save` will not write over.

  TokenIds added;
  TokenIds existing;                    ///< Asked for, but there already.
  std::vector<std::int64_t> untrained;  ///< See `new_ids`.
  /// The files of the tokenizer that it was planned for, if that came from a checkpoint.
  std::optional<std::map<std::string, Bytes>> planned_for;
  /// The tokens in a sample of the corpus before and after, if some were dropped.
  std::optional<std::pair<std::int64_t, std::int64_t>> growth;

  [[nodiscard]] std::int64_t new_rows() const { return std::ssize(kept); }

  /// The ids to train: those of added and renamed tokens, and the rows that a resize asked for, but not padding.
  [[nodiscard]] const std::vector<std::int64_t>& new_ids() const { return untrained; }

  /// Every id whose row is made anew, padding included.
  [[nodiscard]] std::vector<std::int64_t> fresh_ids() const;

  /// For each old id its new one, or -1 if its row is dropped or made anew. Throws if the plan is inconsistent.
  [[nodiscard]] std::vector<std::int64_t> old_to_new() const;
};

/// `base` with the edit in every tensor and file that holds an id. The result is as lazy as `base`: fresh rows are
/// made when they are first read, which `save` does while it copies the rest. Throws if `base` has
/// another vocabulary than the edit was planned for, or if the result would not be sound.
Checkpoint apply(const VocabEdit& edit, const Checkpoint& base);

/// A tensor in memory, on any device, with a slice for each id along `axis`.
struct LiveTable {
  at::Tensor tensor;
  TableRole role = TableRole::other;
  std::int64_t axis = 0;
};

/// Edits the tensors in place: they stay the parameters that modules and optimisers refer to, and those that shared
/// memory still do. Gradients are dropped, and an optimiser's state for them no longer fits. On an error none changes.
void apply(const VocabEdit& edit, const std::vector<LiveTable>& tables);

/// The same for a table and, if there is one, a head with its bias. Their options get the new size too.
void apply(const VocabEdit& edit, torch::nn::Embedding& input, const torch::nn::Linear& head = nullptr);

/// The ids that edits have added to a model folder since it was last trained, in rising order.
std::vector<std::int64_t> recorded_new_ids(const Checkpoint& checkpoint);

/// Replaces that record; an empty list removes it.
void record_new_ids(Checkpoint& checkpoint, const std::vector<std::int64_t>& ids);

/// Makes generation stop at the token that ends a turn of the model's chat template, if it does not already.
/// `tokenizer` is the model's.
void stop_at_turn_end(Checkpoint& checkpoint, const TokenizerSpec& tokenizer);

}  // namespace tokengraft
