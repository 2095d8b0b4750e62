#include "tokengraft/core/tokenizer.h"

#include <iomanip>
#include <random>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/utf8.h"

#include "support/assertions.h"

namespace tg = tokengraft;

namespace {

using Ids = std::vector<std::int64_t>;

/// Ids 0 to 255 are the bytes; then come the merged tokens, and the special "<s>".
tg::TokenizerSpec over_bytes(const std::string& pipeline, const std::function<std::string(char)>& spell,
                             const std::vector<std::string>& more) {
  tg::TokenizerSpec spec{.pipeline = tg::parse_config(pipeline, "pipeline")};
  for (int byte = 0; byte < 256; ++byte) spec.vocab.push_back({spell(static_cast<char>(byte)), byte});
  for (const auto& text : more) spec.vocab.push_back({text, std::ssize(spec.vocab)});
  spec.added_tokens = {{.content = "<s>", .special = true}};
  spec.renumber_added_tokens();
  return spec;
}

tg::TokenizerSpec byte_level() {
  auto spec = over_bytes(
      R"({"model": {"type": "BPE"}, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
          "decoder": {"type": "ByteLevel"}})",
      [](char byte) { return tg::to_byte_level({&byte, 1}); }, {"ab", "ĠÃ", "abab"});
  spec.merges = {{"a", "b"}, {"Ġ", "Ã"}, {"ab", "ab"}};
  return spec;
}

tg::TokenizerSpec byte_fallback() {
  return over_bytes(
      R"({"model": {"type": "BPE", "byte_fallback": true},
          "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
          "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})",
      [](unsigned char byte) { return tg::concat("<0x", std::hex, std::uppercase, byte / 16, byte % 16, ">"); },
      {"▁", "a", "b"});
}

tg::Tokenizer with_stage(const std::string& stage, const std::string& json) {
  auto spec = byte_level();
  spec.pipeline[stage] = tg::parse_config(json, stage);
  return tg::Tokenizer(spec);
}

tg::Tokenizer splitting_by(const std::string& regex) {
  return with_stage("pre_tokenizer", tg::dump_json({{"type", "Split"}, {"pattern", {{"Regex", regex}}}}));
}

}  // namespace

TEST_CASE("the byte-level spelling of any bytes reads back") {
  CHECK(tg::to_byte_level(" é\n") == "ĠÃ©Ċ");
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  CHECK(tg::from_byte_level(tg::to_byte_level(bytes)) == bytes);
  for (const char* outside : {"a b", "λ", "€", "\xC3"}) CHECK_FALSE(tg::from_byte_level(outside));
}

TEST_CASE("encoding is the model run on each pre-token") {
  const tg::Tokenizer tokenizer(byte_level());
  CHECK(tokenizer.pre_tokens("ababa<s> é") == std::vector<std::string>{"ababa", "ĠÃ©"});
  CHECK(tokenizer.encode_pre_token("ababa") == Ids{258, 'a'});
  CHECK(tokenizer.encode_pre_token("").empty());
  const auto [ids, spans] = tokenizer.encode_with_spans("ababa<s> é");
  CHECK(ids == Ids{258, 'a', 259, 257, 0xA9});
  CHECK(ids == tokenizer.encode("ababa<s> é"));
  CHECK(std::ranges::equal(spans, std::vector<tg::TextSpan>{{0, 4}, {4, 5}, {5, 8}, {8, 11}, {9, 11}}));
}

TEST_CASE("tokens and ids find each other, and an id with no token gives no text") {
  const tg::Tokenizer tokenizer(byte_level());
  CHECK(tokenizer.id_of("<s>") == 259);
  CHECK(tokenizer.token_of(257) == "ĠÃ");
  CHECK_FALSE(tokenizer.id_of("ba"));
  CHECK(tokenizer.id_count() == 260);
  CHECK(tokenizer.decode(Ids{-1, 256, 259, 260}) == "ab<s>");
  CHECK(tokenizer.decode(Ids{256, 259}, {.skip_special_tokens = true}) == "ab");
}

TEST_CASE("a batch on many threads equals its texts one by one, even past the word cache's size") {
  const tg::Tokenizer tokenizer(byte_level());
  std::mt19937 random(0);
  std::vector<std::string> texts(3000);
  for (auto& text : texts) {
    for (int i = 0; i < 1000; ++i) text += i % 10 == 0 ? ' ' : "aabbcdefgh"[random() % 10];
  }
  const auto batch = tokenizer.encode_batch(texts, {}, 4);
  CHECK(batch == tg::Tokenizer(byte_level()).encode_batch(texts, {}, 1));
  CHECK(batch.back() == tokenizer.encode_with_spans(texts.back()).ids);

  texts[700] = "ab\xFF";
  texts[2000] = "\xC3";
  CHECK_FAILS(tokenizer.encode_batch(texts, {}, 4), "Text 700 is not valid UTF-8 at byte 2");
  CHECK_FAILS(tokenizer.encode("é\xED\xA0\x80"), "not valid UTF-8 at byte 2");
}

TEST_CASE("runs between blanks keep their ids when the word cache starts afresh in the middle of a text") {
  const auto tokenizer = with_stage("pre_tokenizer", R"({"type": "WhitespaceSplit"})");
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int i = 0; i < 15000; ++i) text += i % 15 == 0 ? " \t\n"[random() % 3] : "aabbcdefgh"[random() % 10];
    text += text.substr(0, 1500);
    REQUIRE(tokenizer.encode(text) == tokenizer.encode_with_spans(text).ids);
  }
}

TEST_CASE("a stream gives whole characters that add up to the text") {
  const std::vector<std::string> parts = {"a", "b", " ", " ", "é", "雨", "😀", "\uFFFD", "<s>"};
  std::mt19937 random(0);
  for (const auto& spec : {byte_level(), byte_fallback()}) {
    const tg::Tokenizer tokenizer(spec);
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (int i = 0; i < 8; ++i) text += parts[random() % parts.size()];
      const auto ids = tokenizer.encode(text);
      const tg::DecodeOptions options{.skip_special_tokens = round % 2 == 0};
      tg::StreamDecoder stream(tokenizer, options);
      std::string streamed;
      for (const auto id : ids) tg::require_utf8(streamed += stream.push(id), text);
      REQUIRE(streamed + stream.finish() == tokenizer.decode(ids, options));
    }
  }
}

TEST_CASE("a stream keeps the space after its context, and holds back only half a character") {
  const tg::Tokenizer tokenizer(byte_fallback());
  tg::StreamDecoder stream(tokenizer, {}, tokenizer.encode("a雨"));
  CHECK(stream.push(0xC3).empty());
  CHECK(stream.push(0xA9) == "é");
  CHECK(tg::StreamDecoder(tokenizer, {}, tokenizer.encode("a")).push(256) == " ");
  CHECK(tg::StreamDecoder(tokenizer).push(256).empty());
  CHECK(stream.push(0xC3).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

TEST_CASE("an unknown component is refused by name") {
  for (const std::string stage : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    CHECK_FAILS(with_stage(stage, R"({"type": "Novel"})"), stage + " has the type 'Novel', which is not supported");
  }
  CHECK_FAILS(with_stage("decoder", R"({"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "CTC"}]})"),
              "decoder.decoders[1] has the type 'CTC'");
}

TEST_CASE("a damaged component is refused with its place") {
  CHECK_FAILS(with_stage("normalizer", R"({"type": "Prepend", "prepend": 3})"), "normalizer.prepend must be a string");
  CHECK_FAILS(with_stage("decoder", R"({"type": "Metaspace", "replacement": ""})"), "must be one character");
  CHECK_FAILS(with_stage("post_processor", R"({"type": "BertProcessing", "cls": ["a", -1]})"), "cls must be whole");
  CHECK_FAILS(with_stage("post_processor", R"({"type": "TemplateProcessing", "single": []})"), "holds the text once");
  CHECK_FAILS(with_stage("normalizer", R"({"type": "Precompiled", "precompiled_charsmap": "/////wAAAAA="})"),
              "must be a whole character map");
  CHECK_FAILS(with_stage("model", R"({"type": "WordPiece", "unk_token": "[UNK]"})").encode("xyz"),
              "its unk_token, '[UNK]', is not in its vocabulary");
  auto spec = byte_level();
  spec.merges.emplace_back("b", "a");
  CHECK_FAILS(tg::Tokenizer(spec), "needs the token 'ba'");
}

TEST_CASE("a regex that is broken, foreign or endless is an error") {
  CHECK_FAILS(splitting_by("(a"), "does not compile");
  CHECK_FAILS(splitting_by("[a-z&&[^b]]"), "an intersection of classes");
  CHECK_FAILS(splitting_by("(a+)+[bc]$").encode(std::string(60, 'a') + "bb"), "gave up on this text");
}
