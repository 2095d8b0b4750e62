#pragma once

#include <deque>
#include <map>

#include "tokengraft/train/training_data.h"

#include "data/fingerprint.h"
#include "data/token_file.h"

namespace tokengraft {

/// What lies behind a TrainingData. Each task has a kind of its own, which reads the data in its constructor, calls
/// `finish`, and lays out the batches.
class ExampleStore {
 public:
  using Tokens = std::span<const StoredToken>;

  struct Layout {
    bool packs = true;               ///< Examples share a sequence of `seq_len` tokens. Otherwise each is a sequence.
    bool varies_by_epoch = false;    ///< `batch` reads its `epoch`.
    bool has_labels = true;          ///< Its `scored` tokens are labels. Otherwise an example counts as one.
    std::int64_t unread_tokens = 0;  ///< Those of an example that the model does not run on.
    /// Titles, if an example is several texts with `part` set in their last tokens. The last serves all further texts.
    std::vector<const char*> sides;
  };

  /// Of an example in the token file.
  struct Place {
    std::uint64_t begin : 40;
    std::uint64_t size : 23;
    std::uint64_t overlaps : 1;  ///< Its first token is the last of the window before it.
  };

  virtual ~ExampleStore() = default;

  [[nodiscard]] virtual Batch batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const = 0;

  /// Throws if such passes could not learn from it.
  virtual void require_fit(const Decoder&, const AdapterChoice&, std::int64_t /*batch_size*/) const {}

  Layout layout;
  std::string name;  ///< Of the data, for messages.
  std::int64_t seq_len;
  std::int64_t max_len;
  std::uint64_t seed;
  std::deque<Place> examples;                    ///< Once packed, sequence by sequence.
  std::deque<std::uint32_t> ends = {0};          ///< Sequence i has examples [ends[i], ends[i + 1]).
  std::vector<std::int64_t> occurrences;         ///< By id.
  std::map<std::int64_t, std::int64_t> lengths;  ///< How many examples have each length.
  std::vector<std::pair<std::string, std::vector<StoredToken>>> shown;  ///< The first few of each path, by place.
  DataCounts counts;
  Fingerprint fingerprint;

 protected:
  ExampleStore(const DataFiles& files, const DecoderConfig& model, const DataOptions& options, Layout chosen);

  template <class Reader>
  void keep(Tokens example, const Reader& reader, std::int64_t line, bool overlaps = false) {
    if (append(example, reader.source(), overlaps))
      shown.emplace_back(reader.place(line), std::vector(example.begin(), example.end()));
  }
  template <class Reader>
  void note_truncated(const Reader& reader, std::int64_t line) {
    if (counts.truncated++ == 0) first_truncated_ = reader.place(line);
  }
  template <class Reader>
  void note_skipped(const Reader& reader, std::int64_t line) {
    if (counts.skipped++ == 0) first_skipped_ = reader.place(line);
  }

  /// Warns of what was left out, and mixes and packs the rest.
  void finish(const DataFiles& files, const DataOptions& options);

  [[nodiscard]] std::vector<StoredToken> tokens_of(std::size_t example) const {
    return tokens_.read(examples[example].begin, examples[example].size);
  }

 private:
  /// What was read of one data path.
  struct Source {
    std::size_t first = 0;  ///< Among the examples.
    std::size_t examples = 0;
    double tokens = 0;
  };

  /// Returns whether it is one to show.
  bool append(Tokens example, std::size_t path, bool overlaps);
  void count(Place place, Tokens example);
  void mix(const std::vector<double>& shares, const DataFiles& files);
  void pack();
  void report() const;

  TokenFile tokens_;
  std::vector<Source> sources_;
  std::string first_truncated_;
  std::string first_skipped_;
};

}  // namespace tokengraft
