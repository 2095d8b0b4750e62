#pragma once

#include <deque>

#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/training_data.h"

#include "data/token_file.h"

namespace tokengraft {

/// A pair has its texts end to end, each with `part` set in its last token, and all but the anchor `scored`. In other
/// text, what is `scored` may be hidden.
struct SentenceExample {
  std::vector<StoredToken> tokens;  ///< Empty if the record has nothing to learn.
  std::int64_t line = 0;
  bool truncated = false;
  bool revised = false;          ///< Release 0.2 read it in another way.
  std::uint64_t anchor_key = 0;  ///< The `text_key` that a pair's anchor would have as a positive.
};

/// Equal for equal ids.
std::uint64_t text_key(std::span<const std::int64_t> ids);

/// The ids of a stored pair's texts.
std::vector<SentenceTokenizer::Ids> texts_of_pair(std::span<const StoredToken> pair);

/// Streams data for an encoder, or pairs for any model.
class SentenceExamples {
 public:
  /// A text longer than `seq_len` is cut into windows, unless it is one of a pair.
  SentenceExamples(const DataFiles& data, const Checkpoint& checkpoint, const DecoderConfig& model,
                   const DataOptions& options);

  std::optional<SentenceExample> next();

  [[nodiscard]] std::size_t source() const { return lines_.source(); }
  [[nodiscard]] double progress() const { return lines_.progress(); }
  [[nodiscard]] std::string place(std::int64_t line) const { return lines_.place(line); }
  [[nodiscard]] std::int64_t max_len() const { return tokenizer_.max_len(); }

 private:
  void require_rows(const SentenceExample& example) const;
  void add_windows(const Document& document);
  void add_pair(const Document& document);
  void add_respelled(const Document& document);

  LineReader lines_;
  DataUse use_;
  std::int64_t rows_;
  SentenceTokenizer tokenizer_;                        ///< For pairs, of positives and negatives.
  std::optional<SentenceTokenizer> anchor_tokenizer_;  ///< For pairs.
  bool prompts_revised_ = false;
  std::optional<SentenceTokenizer> old_tokenizer_;
  std::deque<SentenceExample> waiting_;
};

Batch pair_batch(const std::vector<SentenceExample>& pairs);

/// BERT's: 15% of the tokens are labelled, and at least one. Of those 80% become the mask, and 10% any token.
class Masking {
 public:
  Masking(const Checkpoint& checkpoint, const DecoderConfig& model);

  /// Returns the ids, and appends to `labels`.
  std::vector<std::int64_t> apply(std::span<const StoredToken> example, std::uint64_t seed,
                                  std::vector<std::int64_t>& labels) const;

 private:
  std::int64_t mask_id_ = 0;
  std::int64_t id_count_ = 0;
};

}  // namespace tokengraft
