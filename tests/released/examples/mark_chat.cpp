// Prints a conversation's ids, which of them the assistant wrote, and where its turns lie: what a trainer needs.
//
//     example_mark_chat HuggingFaceTB/SmolLM2-135M-Instruct messages.json ['{"enable_thinking": false}']

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/checkpoint.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc < 3) tg::fail(tg::ErrorKind::usage, "Usage: example_mark_chat MODEL MESSAGES.json [VARIABLES]");
  const tg::ChatEncoder encoder(tg::Checkpoint::open(argv[1], {.weights = false}));
  const auto messages = tg::parse_messages(tg::read_text(argv[2]), argv[2]);
  const auto chat = encoder.encode(messages, {.variables = tg::parse_config(argc > 3 ? argv[3] : "{}", "VARIABLES")});

  tg::Json result = {{"ids", chat.ids}, {"assistant", chat.assistant}};
  for (const auto& [role, whole, reply] : chat.turns) {
    result["turns"].push_back(
        {{"role", role}, {"whole", {whole.begin, whole.end}}, {"reply", {reply.begin, reply.end}}});
  }
  std::cout << tg::dump_json(result) << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
