#include "tokengraft/io/prompt.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"

namespace tokengraft {

std::vector<std::int64_t> encode_prompt(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                        const std::string& text, const PromptOptions& options) {
  require_utf8(text, "The prompt");
  if (!options.chat) {
    if (options.system) fail(ErrorKind::usage, "A system message needs a chat: add --chat.");
    auto ids = tokenizer.encode(text);
    if (!ids.empty() && checkpoint.config("generation_config.json")["prompt_starts_with_bos"] != true) return ids;
    const auto boundaries = boundary_ids(checkpoint, tokenizer);
    if (const auto start = boundaries.bos ? boundaries.bos : boundaries.eos) ids.insert(ids.begin(), *start);
    return ids;
  }
  auto messages = OrderedJson::array();
  if (options.system) {
    require_utf8(*options.system, "The system message");
    messages.push_back({{"role", "system"}, {"content", *options.system}});
  }
  messages.push_back({{"role", "user"}, {"content", text}});
  return ChatEncoder(checkpoint, tokenizer).encode(messages, {.add_generation_prompt = true, .mark_turns = false}).ids;
}

}  // namespace tokengraft
