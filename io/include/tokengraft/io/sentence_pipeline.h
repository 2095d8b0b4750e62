#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Each defaults to what the model's folder says.
struct EmbedOptions {
  std::optional<std::string> prompt;       ///< Goes before each text.
  std::optional<std::string> prompt_name;  ///< One of the folder's prompts.
  std::optional<Pooling> pooling;          ///< Else the mean for an encoder, and the last token for a decoder.
  std::optional<bool> normalize;
  std::optional<std::int64_t> dims;
  std::optional<std::int64_t> max_len;  ///< In tokens, with the prompt and the special ones.
};

/// Whether it is a sentence-transformers folder, or an encoder that we run.
bool is_embedding_model(const Checkpoint& checkpoint);

/// Whether it is one table of vectors and a tokenizer, as model2vec writes.
bool is_static_model(const Checkpoint& checkpoint);

/// What a sentence-transformers folder does to a text before its tokenizer.
struct TextPreparation {
  bool lower_case = false;
  std::map<std::string, std::string> prompts;  ///< By name.

  /// Refuses nothing that it has no need to read, so an edit can ask.
  static TextPreparation of(const Checkpoint& checkpoint);
};

/// Makes a text the ids that an embedding model runs on.
class SentenceTokenizer {
 public:
  using Ids = std::vector<std::int64_t>;

  /// `context` is the model's.
  SentenceTokenizer(const Checkpoint& checkpoint, std::int64_t context, const EmbedOptions& options = {});

  struct Result {
    std::vector<Ids> documents;  ///< One is empty if its text is, and no special token goes around it.
    std::int64_t truncated = 0;
  };
  [[nodiscard]] Result encode(std::span<const std::string> texts) const;

  /// `ids` between the special tokens that go around a text.
  [[nodiscard]] Ids framed(std::span<const std::int64_t> ids) const;

  /// The part of `text` that is not cut off.
  [[nodiscard]] std::string kept_text(const std::string& text) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const std::string& prompt() const { return prompt_; }
  [[nodiscard]] std::int64_t max_len() const { return max_len_; }
  /// The tokens that fit between the special ones.
  [[nodiscard]] std::int64_t room() const { return max_len_ - std::ssize(frame_.first) - std::ssize(frame_.second); }

 private:
  Tokenizer tokenizer_;
  std::pair<Ids, Ids> frame_;
  std::string prompt_;
  std::int64_t max_len_;
  bool cuts_start_;
};

/// `options.prompt`, else the one that they or the folder name; empty if there is none.
std::string chosen_prompt(const Checkpoint& checkpoint, const EmbedOptions& options);

/// The pooling and the stages of a sentence-transformers folder, as any release writes it. Refuses by name a stage or a
/// setting that we lack. `tokenizer` is null for a static model.
SentenceHead read_sentence_head(const Checkpoint& checkpoint, const SentenceTokenizer* tokenizer,
                                const EmbedOptions& options = {});

}  // namespace tokengraft
