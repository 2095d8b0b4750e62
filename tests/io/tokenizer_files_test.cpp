#include "tokengraft/io/tokenizer_files.h"

#include "support/assertions.h"

namespace tg = tokengraft;

namespace {

using Texts = std::map<std::string, std::string>;

tg::Checkpoint with_files(const Texts& files) {
  tg::Checkpoint checkpoint{.name = "model"};
  for (const auto& [name, text] : files) checkpoint.files[name] = tg::Bytes::of_text(text);
  return checkpoint;
}

}  // namespace

TEST_CASE("a folder without a usable tokenizer says what it lacks") {
  CHECK_FALSE(tg::load_tokenizer_spec(with_files({})));
  CHECK_FAILS(tg::load_tokenizer(with_files({})), "model has no tokenizer");
  CHECK_FAILS(tg::load_tokenizer_spec(with_files({{"tokenizer.model", ""}})), "has no pieces");
  CHECK_FAILS(tg::load_tokenizer_spec(with_files(
                  {{"vocab.txt", "a"}, {"tokenizer_config.json", R"({"tokenizer_class": "FunnelTokenizer"})"}})),
              "how a 'Funnel' tokenizer splits text");
  CHECK_FAILS(tg::load_tokenizer_spec(with_files({{"vocab.json", "{}"}, {"merges.txt", "#version\na b c"}})),
              "merges.txt line 2");
}

TEST_CASE("vocabulary files saved on Windows read as the clean ones do") {
  const auto dump = [](const Texts& files) { return tg::load_tokenizer_spec(with_files(files))->dump(); };
  CHECK(dump({{"vocab.txt", "\xEF\xBB\xBF[UNK]\r\na\r\n\r\n"}}) == dump({{"vocab.txt", "[UNK]\na"}}));
  CHECK(dump({{"vocab.txt", "[UNK]\ra\r"}}) == dump({{"vocab.txt", "[UNK]\na"}}));
  CHECK(dump({{"vocab.json", "\xEF\xBB\xBF{\"a\": 0}\r\n"},
              {"merges.txt", "\xEF\xBB\xBF#version: 0.2\r\na a\r\n\r\n"}}) ==
        dump({{"vocab.json", R"({"a": 0})"}, {"merges.txt", "a a"}}));
}

TEST_CASE("roles come from the config files, and else from the tokenizer's class") {
  const auto roles = [](const Texts& files) { return tg::special_token_roles(with_files(files)); };
  const std::string gpt2 = R"({"model_type": "gpt2"})";
  const std::string end = "<|endoftext|>";
  CHECK(roles({{"config.json", gpt2}}) == Texts{{"bos", end}, {"eos", end}, {"unk", end}});
  CHECK(roles({{"config.json", gpt2},
               {"tokenizer_config.json", R"({"bos_token": null, "eos_token": "a"})"},
               {"special_tokens_map.json", R"({"eos_token": {"content": "b"}})"}}) ==
        Texts{{"eos", "b"}, {"unk", end}});
  CHECK(roles({{"config.json", gpt2}, {"tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})"}})
            .empty());
  CHECK_FAILS(roles({{"tokenizer_config.json", R"({"eos_token": 2})"}}), "'2' in 'eos_token'");
}
