#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/train/loss.h"

namespace tokengraft {

/// A document as ids, or a piece of a plain file's one document.
struct Example {
  std::vector<std::int64_t> ids;
  std::vector<bool> scored;     ///< For each id: does predicting it count? Never for a document's first.
  std::vector<ChatTurn> turns;  ///< In tokens. A prompt and its completion are two turns; text and ids have none.
  std::int64_t bytes = 0;  ///< Of the scored text in UTF-8; 0 for ids without a tokenizer. Not counted for training.
  std::int64_t line = 0;
  bool continues = false;        ///< It is a further piece of the document before it.
  std::vector<TokenPart> parts;  ///< For LLoPA. Empty unless it has an assistant's turn or a completion.
  bool is_partial = false;       ///< More of its document follows.
  bool is_masked = false;        ///< Its record said which ids count.
  bool is_preference = false;    ///< It is one of the two answers of such a record.
  bool has_unknown = false;      ///< Some of its scored text became the unknown token.

  [[nodiscard]] TokenPart part(std::size_t index) const { return parts.empty() ? TokenPart::prompt : parts[index]; }

  /// Whether it has something to score that is no answer to a prompt.
  [[nodiscard]] bool lacks_turns() const {
    return parts.empty() && std::find(scored.begin(), scored.end(), true) != scored.end();
  }
};

/// LLoPA's refusal of such an example.
[[noreturn]] void fail_without_turns(const std::string& place);

struct ExampleOptions {
  /// A text follows `start_ids`, and a prompt begins as it does in `generate`. For training, a text or completion also
  /// ends with EOS, and the unknown token is not scored.
  bool for_training = false;
};

/// Streams the documents of a data file (see DocumentReader) through a model's tokenizer and chat template.
/// Texts, completions, assistants' replies and `input_ids` are scored. Errors name the file and the line.
class ExampleReader {
 public:
  /// An id from `vocab_size` up is an error.
  ExampleReader(const DataFiles& data, const Checkpoint& checkpoint, std::int64_t vocab_size,
                const ExampleOptions& options = {});
  ExampleReader(ExampleReader&&) noexcept;
  ExampleReader& operator=(ExampleReader&&) noexcept;
  ~ExampleReader();

  std::optional<Example> next();

  /// "'data.jsonl' line 3", for messages.
  [[nodiscard]] std::string place(std::int64_t line) const;

  /// Which of the data's paths the last example came from.
  [[nodiscard]] std::size_t source() const;

  /// How much of the file has been read, from 0 to 1.
  [[nodiscard]] double progress() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// All that is left in `examples`, in order and whole, as one batch.
Batch read_batch(ExampleReader& examples);

}  // namespace tokengraft
