#include "tokengraft/io/chat.h"

#include "tokengraft/io/checkpoint.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;

TEST_CASE("a chat template comes from its own file before the config, and a missing or malformed one is named") {
  tg::Checkpoint checkpoint{.name = "base"};
  checkpoint.files["tokenizer.json"] = tg::Bytes::of_file(tg::testing::data_path("engram/tokenizer.json"));
  const auto messages = tg::parse_messages(R"([{"role": "user", "content": "hi"}])", "messages");
  const auto render = [&] { return tg::ChatEncoder(checkpoint).render(messages).text; };
  CHECK_FAILS(render(), "'base' has no default chat template");

  checkpoint.set_config({{"chat_template", 5}}, "tokenizer_config.json");
  CHECK_FAILS(render(), "\"chat_template\" must be a string, or a list");

  checkpoint.set_config({{"chat_template", "config {{ bos_token }}"}, {"bos_token", "<s>"}}, "tokenizer_config.json");
  CHECK(render() == "config <s>");

  checkpoint.files["chat_template.jinja"] = tg::Bytes::of_text("\xEF\xBB\xBF{{ bos_token }}\r\nfile\r\n");
  CHECK(render() == "<s>\nfile");

  checkpoint.files["chat_template.jinja"] = tg::Bytes::of_text("\n{% extends 'a' %}");
  CHECK_FAILS(render(), "chat_template.jinja, line 2: the tag 'extends'");
}
