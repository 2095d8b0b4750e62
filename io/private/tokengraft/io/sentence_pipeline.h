#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

class MessageForm;

/// Whether it is a sentence-transformers folder, or an encoder that we run.
bool is_embedding_model(const Checkpoint& checkpoint);

/// Whether it is one table of vectors and a tokenizer, as model2vec writes.
bool is_static_model(const Checkpoint& checkpoint);

/// The most tokens of a text that model2vec reads, unless its config says; and the `context` of any static model.
inline constexpr std::int64_t kStaticMaxLength = 512;
inline constexpr std::int64_t kStaticContext = INT32_MAX;

/// F32 [ids, width]: the row that such a model gives each token, however it stores them.
at::Tensor static_rows(const Checkpoint& checkpoint);

/// The model with those rows, in f32, f16 or int8. In int8 each row has a scale, as model2vec's weight of its token.
Checkpoint with_static_rows(Checkpoint checkpoint, const at::Tensor& rows, DType dtype = DType::F32);

/// Throws unless it is one of those three.
void require_static_dtype(DType dtype);

/// The files that make a model a sentence-transformers folder: its list of stages, their settings and their weights.
/// Empty if it is none.
std::map<std::string, Bytes> pipeline_files_of(const Checkpoint& checkpoint);

/// The weights of its Dense and LayerNorm stages, by names such as "2_Dense/linear.weight".
TensorMap stage_weights(const Checkpoint& checkpoint);

/// The matrices of those Dense stages that have no bias and no activation.
std::vector<LazyTensor> linear_stages(const Checkpoint& checkpoint);

/// Such files for a model of that width, whose states are pooled, go through a linear stage for each of `matrices`, and
/// are perhaps scaled to length 1.
std::map<std::string, Bytes> pooling_pipeline(std::int64_t width, Pooling pooling, bool normalizes,
                                              const std::vector<LazyTensor>& matrices = {});

/// The modules.json of a pipeline with stages of those two kinds.
Bytes two_stages(const char* first_folder, const char* first, const char* second);

/// What a sentence-transformers folder does to a text before its tokenizer.
struct TextPreparation {
  bool lower_case = false;
  std::map<std::string, std::string> prompts;  ///< By name.

  /// Refuses nothing that it has no need to read, so an edit can ask.
  static TextPreparation of(const Checkpoint& checkpoint);
};

/// Makes a text the ids that an embedding model runs on. A static model's are as model2vec or sentence-transformers
/// makes them, whichever wrote it.
class SentenceTokenizer {
 public:
  using Ids = std::vector<std::int64_t>;

  /// `context` is the model's.
  SentenceTokenizer(const Checkpoint& checkpoint, std::int64_t context, const EmbedOptions& options = {});

  struct Result {
    std::vector<Ids> documents;  ///< One is empty if its text is, and no special token goes around it.
    std::int64_t truncated = 0;
    std::int64_t unknown = 0;  ///< The tokens that stand for text which the tokenizer cannot spell.
  };
  [[nodiscard]] Result encode(std::span<const std::string> texts) const;

  /// `ids` between the special tokens that go around a text.
  [[nodiscard]] Ids framed(std::span<const std::int64_t> ids) const;

  /// The tokens that go before a text, and those that go after.
  [[nodiscard]] const std::pair<Ids, Ids>& frame() const { return frame_; }

  /// The part of `text` that is not cut off.
  [[nodiscard]] std::string kept_text(const std::string& text) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] std::optional<std::int64_t> unknown_id() const { return unknown_id_; }
  /// What is put before each text. Empty where a chat template takes the prompt, as a system message.
  [[nodiscard]] const std::string& prompt() const { return prompt_; }
  [[nodiscard]] std::int64_t max_len() const { return max_len_; }
  /// The tokens that fit between the special ones.
  [[nodiscard]] std::int64_t room() const { return max_len_ - std::ssize(frame_.first) - std::ssize(frame_.second); }

 private:
  SentenceTokenizer(const Checkpoint& checkpoint, const TokenizerSpec& spec, std::int64_t context,
                    const EmbedOptions& options);

  [[nodiscard]] Result encode_for_table(std::span<const std::string> texts) const;

  Tokenizer tokenizer_;
  std::optional<std::int64_t> unknown_id_;
  std::shared_ptr<const MessageForm> messages_;  ///< Null unless texts go through the chat template.
  std::pair<Ids, Ids> frame_;
  std::string prompt_;
  std::int64_t max_len_;
  bool cuts_start_;
  bool is_static_;
  bool drops_unknown_ = false;
  std::size_t max_characters_ = SIZE_MAX;  ///< A static model's text is first cut to these.
};

/// `options.prompt`, else the one that they or the folder name; empty if there is none.
std::string chosen_prompt(const Checkpoint& checkpoint, const EmbedOptions& options);

/// The pooling and the stages of a sentence-transformers folder, as any release writes it. Refuses by name a stage or a
/// setting that we lack. A static model needs no `tokenizer`.
SentenceHead read_sentence_head(const Checkpoint& checkpoint, const SentenceTokenizer* tokenizer,
                                const EmbedOptions& options = {});

}  // namespace tokengraft
