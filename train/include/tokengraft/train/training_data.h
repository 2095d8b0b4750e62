#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/train/objective.h"

namespace tokengraft {

/// What is learned from data.
enum class DataUse : std::uint8_t {
  language,   ///< A decoder learns the next token. An encoder learns hidden ones: a line or a record's text is an
              ///< example.
  pairs,      ///< Records of an anchor and a positive. A sequence is one pair.
  respelled,  ///< Each line with a new token, paired with its own ids under `DataOptions::old_vocabulary`.
};

struct DataOptions {
  std::optional<std::int64_t> seq_len;  ///< The tokens in a packed sequence. By default the context, up to 512.
  std::uint64_t seed = 0;               ///< Of which examples share a sequence, and of each epoch's order.
  std::function<void(double fraction)> on_progress;  ///< Of reading the file.
  /// The longest chat, or prompt with its answer, that is kept whole. By default the context. Text is windowed instead.
  std::optional<std::int64_t> max_len;
  /// Each data path's share of the tokens. Examples repeat as that needs, and none is left out. By default each is read
  /// once.
  std::vector<double> mix;
  bool was_misread = false;  ///< The files are a copy of data that release 0.1 read in another way.
  DataUse use = DataUse::language;
  std::optional<Checkpoint> old_vocabulary;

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

/// An example as the model sees it.
struct ShownExample {
  std::string place;
  std::vector<std::int64_t> ids;
  std::vector<bool> scored;
};

/// A data file (see ExampleReader), tokenized once and packed into sequences without padding. The ids lie in a
/// nameless file in the temporary folder, and memory holds about 16 bytes an example. Copies share both.
class TrainingData {
 public:
  /// Reads the whole file, so that a bad line is found now. Warns of truncated and skipped lines.
  TrainingData(const DataFiles& files, const Checkpoint& checkpoint, const DecoderConfig& model,
               const DataOptions& options = {});

  /// The sequences in an epoch.
  [[nodiscard]] std::int64_t size() const;

  /// Every number below `size()`, shuffled by the seed and `epoch` alone.
  [[nodiscard]] std::vector<std::int64_t> order(std::int64_t epoch) const;

  /// The examples of those sequences, each a document of its own. `epoch` chooses which tokens an encoder is not shown.
  /// A pair comes once however often it is named.
  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t epoch = 0) const;

  [[nodiscard]] DataUse use() const;
  [[nodiscard]] bool has_pairs() const { return use() != DataUse::language; }
  [[nodiscard]] const DataCounts& counts() const;
  [[nodiscard]] std::int64_t seq_len() const;

  /// Throws, naming a line, if such a pass needs a prompt and an answer, as LLoPA's does, and an example has none.
  void require_fit(const Decoder& model, const AdapterChoice& adapter = {}) const;

  /// Throws if it holds pairs, and in passes of `batch_size` they would have no negatives to be told from.
  void require_negatives(std::int64_t batch_size) const;

  /// Whether any example has that id.
  [[nodiscard]] bool holds(std::int64_t id) const { return occurrences(id) > 0; }
  [[nodiscard]] std::int64_t occurrences(std::int64_t id) const;

  /// The first few of each data path.
  [[nodiscard]] const std::vector<ShownExample>& first_examples() const;
  /// How many examples have each length, in tokens.
  [[nodiscard]] const std::map<std::int64_t, std::int64_t>& lengths() const;

  /// Whether release 0.1 read any of it in another way, so that its fingerprint then was another.
  [[nodiscard]] bool revised() const;
  /// The same for release 0.2.
  [[nodiscard]] bool revised_again() const;

  /// Its items are the sequences. Its settings change with the ids, their labels, `seq_len` and the seed.
  operator BatchSource() const;

 private:
  struct Store;
  std::shared_ptr<const Store> store_;
};

}  // namespace tokengraft
