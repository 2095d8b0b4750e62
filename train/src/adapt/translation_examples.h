#pragma once

#include "data/example_store.h"
#include "data/sentence_examples.h"

namespace tokengraft {

/// An example is a translation, and its source as the `teacher` cuts it, which is the model before it got new tokens.
/// A source with a new token is also a translation of its own old cut.
///
/// In each epoch some new tokens are split, as in BPE-dropout (Provilkov, Emelianenko and Voita 2020). So stems and
/// endings learn too, which is what a form of a word is cut into that the corpus lacks.
class TranslationExamples final : public ExampleStore {
 public:
  TranslationExamples(const DataFiles& files, const Checkpoint& base, const Checkpoint& teacher,
                      const DecoderConfig& model, const DataOptions& options);

  /// The translations, and then their sources.
  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const override;

  /// The longest new token with which a new token begins, if a token spells the rest.
  [[nodiscard]] std::optional<std::int64_t> stem_of(std::int64_t id) const;

 private:
  struct Split {
    std::int64_t stem = 0;
    std::int64_t ending = 0;
  };

  void find_splits(const Checkpoint& base, const Tokenizer& now, const Tokenizer& before);
  /// The parts of a token that occurs train too, so they must not be recorded as unseen.
  void note_parts_of(std::int64_t id);
  [[nodiscard]] SentenceTokenizer::Ids with_splits(SentenceTokenizer::Ids ids, std::uint64_t draw) const;

  std::map<std::int64_t, Split> splits_;
};

/// Such a record teaches nothing.
bool has_blank_side(const Document& record);

}  // namespace tokengraft
