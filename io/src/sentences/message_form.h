#pragma once

#include "tokengraft/io/chat.h"
#include "tokengraft/io/sentence_pipeline.h"

namespace tokengraft {

/// sentence-transformers' `message` modality: a text is a user's message in the chat template, and a prompt is the
/// system message before it.
class MessageForm {
 public:
  /// Null if the folder does not have that modality.
  static std::shared_ptr<const MessageForm> of(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                               const EmbedOptions& options);

  MessageForm(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const EmbedOptions& options);

  [[nodiscard]] std::string render(const std::string& text) const;

  /// The tokens that the template puts before any text, and those that it puts after.
  [[nodiscard]] std::pair<SentenceTokenizer::Ids, SentenceTokenizer::Ids> frame(const Tokenizer& tokenizer) const;

 private:
  ChatEncoder chat_;
  ChatOptions options_{.mark_turns = false};
  std::string prompt_;
  bool has_parts_ = false;  ///< A message's content is a list of parts, and not a string.
};

}  // namespace tokengraft
