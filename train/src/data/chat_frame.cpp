#include "data/chat_frame.h"

#include "tokengraft/core/trial.h"
#include "tokengraft/io/chat.h"

namespace tokengraft {

std::vector<std::vector<std::int64_t>> chat_frame(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                                  std::size_t messages) {
  if (!turn_end_id(checkpoint, tokenizer)) return {};
  const ChatEncoder chats(checkpoint, tokenizer);
  const auto framed = [&](const char* content) {
    auto chat = OrderedJson::array();
    for (std::size_t i = 0; i < messages; ++i)
      chat.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", content}});
    return unless_refused([&] { return chats.encode(chats.fitted(chat), {.add_generation_prompt = true}).ids; });
  };
  // Two chats differ only in their messages.
  const auto one = framed("a");
  const auto other = framed("b");
  if (!one || !other || one->size() != other->size()) return {};
  std::vector<std::vector<std::int64_t>> frame(1);
  for (std::size_t i = 0; i < one->size(); ++i) {
    if ((*one)[i] == (*other)[i]) {
      frame.back().push_back((*one)[i]);
    } else {
      frame.emplace_back();
    }
  }
  if (frame.size() != messages + 1) frame.clear();
  return frame;
}

}  // namespace tokengraft
