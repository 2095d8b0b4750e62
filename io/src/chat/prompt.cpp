#include "tokengraft/io/prompt.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/record_encoder.h"

namespace tokengraft {
namespace {

Document chat_of(const std::string& text, const PromptOptions& options) {
  require_utf8(text, "The prompt");
  auto messages = OrderedJson::array();
  if (options.system) {
    require_utf8(*options.system, "The system message");
    messages.push_back({{"role", "system"}, {"content", *options.system}});
  }
  messages.push_back({{"role", "user"}, {"content", text}});
  return {.form = DocumentForm::messages, .messages = std::move(messages), .is_bare_list = true};
}

bool is_answered(const OrderedJson& messages) {
  return !messages.empty() && messages.back().contains("role") && messages.back()["role"] == "assistant";
}

}  // namespace

MarkedIds RecordEncoder::encode(Document record, RecordUse use, bool with_parts) {
  if (record.form == DocumentForm::pair) refuse_pair("The record");
  if (record.form == DocumentForm::input_ids) return mark_prompt(checkpoint_, tokenizer_, std::move(record.ids));
  if (record.form == DocumentForm::instruction && !chat_template_sources(checkpoint_).empty())
    record.messages = messages_of(record);
  if (record.messages.is_null()) {
    const bool keeps_text = use != RecordUse::to_answer || record.form == DocumentForm::text;
    return mark_prompt(checkpoint_, tokenizer_, record.prompt + (keeps_text ? record.text : ""));
  }
  const bool opens_turn = use == RecordUse::with_header || use == RecordUse::to_answer;
  auto& messages = record.messages;
  if (use == RecordUse::to_answer && record.is_bare_list && is_answered(messages)) {
    fail(ErrorKind::usage,
         "The last message is the assistant's, so there is nothing to answer. Add the user's next, or pass ",
         "`continue_final_message`.");
  }
  if (use == RecordUse::to_answer && messages.size() > 1 && is_answered(messages)) messages.erase(messages.size() - 1);
  const ChatOptions options{opens_turn, with_parts,
                            record.variables.is_null() ? OrderedJson::object() : record.variables,
                            use == RecordUse::to_continue};
  if (!chats_) chats_.emplace(checkpoint_, tokenizer_);
  auto chat = record.is_bare_list ? chats_->encode(chats_->fitted(std::move(messages)), options)
                                  : chats_->encode_whole(messages, options);
  if (!with_parts) return {std::move(chat.ids)};
  auto parts = mark_parts(chat.ids, chat.turns, start_id(checkpoint_, tokenizer_));
  return {std::move(chat.ids), std::move(parts)};
}

std::vector<std::int64_t> encode_prompt(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                        const std::string& text, const PromptOptions& options) {
  if (options.chat) return encode_record(checkpoint, tokenizer, chat_of(text, options), RecordUse::with_header).ids;
  require_utf8(text, "The prompt");
  if (options.system) fail(ErrorKind::usage, "A system message needs a chat: add `chat`.");
  auto ids = tokenizer.encode(text);
  ids.erase(ids.begin(), ids.begin() + std::min(std::ssize(ids), std::ssize(leading_ids(tokenizer))));
  const auto start = ids.empty() ? start_ids(checkpoint, tokenizer) : prompt_start_ids(checkpoint, tokenizer);
  // The text may have brought its own.
  if (std::ranges::mismatch(start, ids).in1 != start.end()) ids.insert(ids.begin(), start.begin(), start.end());
  return ids;
}

MarkedIds mark_prompt(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const std::string& text,
                      const PromptOptions& options) {
  return options.chat ? encode_record(checkpoint, tokenizer, chat_of(text, options), RecordUse::with_header, true)
                      : mark_prompt(checkpoint, tokenizer, encode_prompt(checkpoint, tokenizer, text, options));
}

MarkedIds mark_prompt(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                      std::vector<std::int64_t> ids) {
  const ChatRange to_come{ids.size(), ids.size()};
  auto parts =
      mark_parts(ids, {{"user", {0, ids.size()}}, {"assistant", to_come, to_come}}, start_id(checkpoint, tokenizer));
  return {std::move(ids), std::move(parts)};
}

std::string text_of_reply(const std::optional<Tokenizer>& tokenizer, const GenerateOptions& options,
                          std::span<const Prompt> prompts, std::size_t number, std::span<const std::int64_t> reply) {
  if (!reply.empty() && std::ranges::count(options.end_ids, reply.back()) > 0) reply = reply.first(reply.size() - 1);
  if (options.constraint.text) return options.constraint.text(number, reply);
  std::string text;
  if (!tokenizer) {
    for (const auto id : reply) text += concat(text.empty() ? "" : ",", id);
    return text;
  }
  StreamDecoder decoder(*tokenizer, {}, prompts[number].ids);
  for (const auto id : reply) text += decoder.push(id);
  return text + decoder.finish();
}

OrderedJson messages_of(const Document& instruction) {
  return {{{"role", "user"}, {"content", instruction.prompt}}, {{"role", "assistant"}, {"content", instruction.text}}};
}

MarkedIds encode_record(const Checkpoint& checkpoint, const Tokenizer& tokenizer, Document record, RecordUse use,
                        bool with_parts) {
  return RecordEncoder(checkpoint, tokenizer).encode(std::move(record), use, with_parts);
}

std::vector<MarkedIds> read_prompts(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const DataFiles& files,
                                    const PromptOptions& form, bool with_parts) {
  auto source = files;
  source.are_prompts = true;
  LineReader reader(std::move(source));
  std::vector<MarkedIds> prompts;
  RecordEncoder encoder(checkpoint, tokenizer);
  const auto add_record = [&](Document record) {
    prompts.push_back(encoder.encode(std::move(record), RecordUse::to_answer, with_parts));
  };
  const auto add = [&](const std::string& text) {
    if (form.chat) return add_record(chat_of(text, form));
    prompts.push_back(with_parts ? mark_prompt(checkpoint, tokenizer, text, form)
                                 : MarkedIds{encode_prompt(checkpoint, tokenizer, text, form)});
  };
  while (auto document = reader.next()) {
    if (document->form == DocumentForm::completion && (!form.chat || document->messages.is_null())) {
      add(document->prompt);
    } else if (document->form == DocumentForm::text) {
      if (!document->is_line || document->text.find_first_not_of(" \t") != std::string::npos) add(document->text);
    } else {
      if (form.system)
        fail(ErrorKind::usage, reader.place(document->line), " is a whole prompt, so `system` has no place in it.");
      add_record(std::move(*document));
    }
  }
  if (prompts.empty()) fail(ErrorKind::usage, files.source_name(0), " holds no prompts.");
  return prompts;
}

}  // namespace tokengraft
