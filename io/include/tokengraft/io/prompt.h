#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"

namespace tokengraft {

struct PromptOptions {
  bool chat = false;                  ///< The text is a user's message, for the assistant to answer.
  std::optional<std::string> system;  ///< A message before it.
};

/// The ids to `generate` from: the tokenizer's, with its own special tokens, or BOS (else EOS) if that gives none.
/// BOS also comes first if the generation config sets `prompt_starts_with_bos`, as a BLZT file's does.
std::vector<std::int64_t> encode_prompt(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                        const std::string& text, const PromptOptions& options = {});

/// Ids, and what each is to LLoPA.
struct MarkedIds {
  std::vector<std::int64_t> ids;
  std::vector<TokenPart> parts;
};

/// `encode_prompt`'s ids. Without a chat, the last of them stands for the header of the assistant's turn.
MarkedIds mark_prompt(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const std::string& text,
                      const PromptOptions& options = {});
MarkedIds mark_prompt(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                      std::vector<std::int64_t> ids);

/// What is wanted of a record that is tried out.
enum class RecordUse : std::uint8_t {
  as_it_is,
  with_header,  ///< The start of the assistant's next turn follows it.
  to_answer,    ///< The same, less the answer that it ends with, if any.
  to_continue,  ///< It ends where its last message's content does.
};

/// The ids that training would give the record, or as much of it as `use` says. Only `with_parts` are they marked.
MarkedIds encode_record(const Checkpoint& checkpoint, const Tokenizer& tokenizer, Document record, RecordUse use,
                        bool with_parts = false);

/// The prompts of a file: each line of plain text that is not blank, in the `form` given, or each record, to be
/// answered.
std::vector<MarkedIds> read_prompts(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const DataFiles& files,
                                    const PromptOptions& form = {}, bool with_parts = false);

/// Each line of plain text that is not blank, or each record's `text`.
std::vector<std::string> read_choices(DataFiles files);

/// Texts of which a reply must be one.
class ReplyChoices {
 public:
  /// Throws if there are none, or if the model cannot write one of them.
  ReplyChoices(const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::int64_t vocab_size,
               std::vector<std::string> texts);

  /// Allows each choice in the tokens that training would give it after each prompt, and then the end token. It is a
  /// chat's reply where the prompt ends as the template opens one, and else a completion. If training joins the end of
  /// that opening with the reply's first token, the prompt loses it.
  [[nodiscard]] Constraint after(std::span<Prompt> prompts);

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// The text of the reply to the prompt of that `number`, without its end token. Under ReplyChoices it is the choice as
/// it was given. A model without a tokenizer has ids for text.
std::string text_of_reply(const std::optional<Tokenizer>& tokenizer, const GenerateOptions& options,
                          std::span<const Prompt> prompts, std::size_t number, std::span<const std::int64_t> reply);

/// The messages that an instruction stands for.
OrderedJson messages_of(const Document& instruction);

}  // namespace tokengraft
