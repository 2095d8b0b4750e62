#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/train/loss.h"

namespace tokengraft {

/// Data as numbered items, such as sequences or examples, of which a batch takes `batch_size`.
struct BatchSource {
  std::int64_t size = 0;  ///< The items in an epoch.

  /// Packs those items. If equal numbers give equal batches, a run resumes exactly; a stream may ignore them.
  std::function<Batch(std::span<const std::int64_t> items)> batch;

  /// The `size` numbers of that epoch's items, in order. By default they are shuffled by the Trainer's seed.
  std::function<std::vector<std::int64_t>(std::int64_t epoch)> order;

  Json settings = Json::object();  ///< What tells this data from other. A saved run resumes only with the same.
};

/// Data, and what is learned from it.
struct Objective {
  BatchSource data;
  std::vector<LossTerm> terms = {cross_entropy_term()};
  double share = 1;  ///< Of a run's items, against the other objectives' shares. An epoch is the first one's.
};

/// The cross-entropy on batches of `data`, with the gradient of a softer target: the label, mixed with what trigram
/// counts of all of `data` predict there. The counts get the weight that they deserve beside the model on each few
/// hundred labels, so they lead while it knows little, and fade as it learns.
LossTerm ngram_guided_term(const BatchSource& data, const Decoder& model);

struct DataOptions {
  std::optional<std::int64_t> seq_len;  ///< The tokens in a packed sequence. By default the context, up to 512.
  std::uint64_t seed = 0;               ///< Of which examples share a sequence, and of each epoch's order.
  std::function<void(double fraction)> on_progress;  ///< Of reading the file.
  /// The longest chat, or prompt with its answer, that is kept whole. By default the context. Text is windowed instead.
  std::optional<std::int64_t> max_len;
  /// Each data path's share of the tokens. Examples repeat as that needs, and none is left out. By default each is read
  /// once.
  std::vector<double> mix;

  /// `seq_len`, or its default. Throws unless it fits into `context`.
  [[nodiscard]] std::int64_t seq_len_for(std::int64_t context) const;
};

struct DataCounts {
  std::int64_t examples = 0;  ///< Records, or windows of a text.
  std::int64_t tokens = 0;    ///< That the model runs on in an epoch.
  std::int64_t labels = 0;
  std::int64_t truncated = 0;  ///< Records that lost scored tokens to `max_len`.
  std::int64_t skipped = 0;    ///< Records with nothing to learn.
};

class ExampleStore;

/// A data file (see ExampleReader), tokenized once and packed into sequences without padding. The ids lie in a
/// nameless file in the temporary folder, and memory holds about 16 bytes an example. Copies share both.
class TrainingData {
 public:
  /// Reads the whole file, so that a bad line is found now. Warns of truncated and skipped lines. A decoder learns the
  /// next token. An encoder learns hidden ones, and for it a line or a record's text is an example.
  TrainingData(const DataFiles& files, const Checkpoint& checkpoint, const DecoderConfig& model,
               const DataOptions& options = {});

  /// For the library's own tasks.
  explicit TrainingData(std::shared_ptr<const ExampleStore> store) : store_(std::move(store)) {}
  [[nodiscard]] const ExampleStore& store() const { return *store_; }

  /// The sequences in an epoch.
  [[nodiscard]] std::int64_t size() const;

  /// Every number below `size()`, shuffled by the seed and `epoch` alone.
  [[nodiscard]] std::vector<std::int64_t> order(std::int64_t epoch) const;

  /// The examples of those sequences, each a document of its own. `epoch` chooses which tokens an encoder is not shown.
  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t epoch = 0) const;

  [[nodiscard]] const DataCounts& counts() const;
  [[nodiscard]] std::int64_t seq_len() const;

  /// Throws if passes of `batch_size` sequences are too large or cannot learn from it, as when LLoPA needs a prompt and
  /// an answer, and an example has none.
  void require_fit(const Decoder& model, const AdapterChoice& adapter = {}, std::int64_t batch_size = 1) const;

  /// Whether any example has that id.
  [[nodiscard]] bool holds(std::int64_t id) const { return occurrences(id) > 0; }
  [[nodiscard]] std::int64_t occurrences(std::int64_t id) const;

  /// Its items are the sequences. Its settings change with the ids, their labels, `seq_len` and the seed.
  operator BatchSource() const;

 private:
  std::shared_ptr<const ExampleStore> store_;
};

}  // namespace tokengraft
