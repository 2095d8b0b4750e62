#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/trial_chats.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "architectures/model_config.h"
#include "plan/spelling.h"

namespace tokengraft {
namespace {

/// The last token that training teaches of a reply which calls tools, unless that follows each call of several.
std::optional<std::int64_t> call_end_id(const ChatEncoder& encoder, const Tokenizer& tokenizer) {
  auto messages = OrderedJson::array({chat_message("user", "q"), chat_call("f", {{"a", 1}})});
  auto& calls = messages[1]["tool_calls"];
  // Many templates take one call, and some none.
  for (calls.push_back(OrderedJson(calls[0])); !calls.empty(); calls.erase(0)) {
    const auto chat = unless_refused([&] { return encoder.encode_whole(messages, {}, /*closed=*/true); });
    if (!chat) continue;
    std::vector<std::int64_t> reply;
    for (std::size_t i = 0; i < chat->ids.size(); ++i) {
      if (chat->assistant[i]) reply.push_back(chat->ids[i]);
    }
    const bool ends =
        !reply.empty() && tokenizer.is_special(reply.back()) && std::ranges::count(reply, reply.back()) == 1;
    return ends ? std::optional(reply.back()) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void stop_at_turn_end(Checkpoint& checkpoint, const TokenizerSpec& spec) {
  constexpr const char* kFile = "generation_config.json";
  constexpr const char* kKey = "eos_token_id";
  if (chat_template_sources(checkpoint).empty()) return;
  const auto tokenizer = nearest_tokenizer(spec);
  const auto end = turn_end_id(checkpoint, tokenizer);
  if (!end) return;
  auto generation = checkpoint.config(kFile);
  const auto config = checkpoint.config();
  // Where there is such a file, transformers takes every id from it.
  for (const char* key : {"bos_token_id", kKey, "pad_token_id", "decoder_start_token_id"}) {
    if (!checkpoint.files.contains(kFile) && !text_setting(config, key).is_null())
      generation[key] = text_setting(config, key);
  }
  auto ids = OrderedJson::array();
  for (const auto& id : generation.value(kKey, text_setting(config, kKey))) ids.push_back(id);
  const auto known = ids.size();
  const auto add = [&](std::int64_t id, bool is_turns) {
    if (std::find(ids.begin(), ids.end(), id) != ids.end()) return;
    ids.insert(is_turns ? ids.begin() : ids.end(), id);
    notify(concat("Generation now also stops at ", in_quotes(tokenizer.token_of(id).value_or("")), ", which ends a ",
                  is_turns ? "turn" : "tool call", " of the chat template."));
  };
  add(*end, true);
  if (const auto call_end = call_end_id(ChatEncoder(checkpoint, tokenizer), tokenizer)) add(*call_end, false);
  if (ids.size() == known) return;
  generation[kKey] = ids.size() > 1 ? ids : ids[0];
  checkpoint.set_config(generation, kFile);
}

}  // namespace tokengraft
