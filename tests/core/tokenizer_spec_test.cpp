#include "tokengraft/core/tokenizer_spec.h"

#include "support/assertions.h"

namespace tg = tokengraft;

namespace {

tg::TokenizerSpec parse(const std::string& text) { return tg::TokenizerSpec::parse(text, "f"); }
tg::TokenizerSpec parse_model(const std::string& members) { return parse(R"({"model": {)" + members + "}}"); }

}  // namespace

TEST_CASE("a tokenizer file is written back with all that it held") {
  for (const std::string model :
       {R"({"type": "BPE", "dropout": null, "vocab": {"\"\n": 1, "a b": 0, "é\\": 7}, "merges": [["a b", "é\\"]]})",
        R"({"type": "Unigram", "unk_id": 0, "vocab": [["a b", -2.0122928619384766], ["x", 0.0], ["y", -1e-30]]})"}) {
    const auto text = R"({"version": "1.0", "novel": {"vocab": [1, -2, 0.5]}, "model": )" + model + R"(,
      "added_tokens": [{"id": 3, "content": "<s>", "single_word": true, "lstrip": false, "rstrip": true,
                        "normalized": false, "special": true}]})";
    CHECK(tg::parse_json(parse(text).dump(), "dump") == tg::parse_json(text, "text"));
  }
}

TEST_CASE("an old tokenizer file gets its model's type, and its merges as pairs") {
  const auto spec = parse_model(R"("vocab": {"b": 1, "a": 0}, "merges": ["#version: 0.2", "a b"])");
  CHECK(spec.pipeline["model"]["type"] == "BPE");
  CHECK(spec.merges == decltype(spec.merges){{"a", "b"}});
  CHECK(spec.vocab.front().text == "a");
  CHECK(parse_model(R"("vocab": [["a", 0]])").pipeline["model"]["type"] == "Unigram");
  CHECK(parse_model(R"("vocab": {}, "continuing_subword_prefix": "##")").pipeline["model"]["type"] == "WordPiece");
}

TEST_CASE("added tokens count on from the vocabulary, whatever ids the file gives them") {
  const auto spec = parse(R"({"model": {"vocab": {"a": 0, "b": 1}}, "added_tokens": [
    {"id": 9, "content": "x"}, {"id": 8, "content": "a"}, {"id": 7, "content": ""}, {"id": 6, "content": "y"},
    {"id": 5, "content": "x", "lstrip": true}]})");
  CHECK(spec.tokens_by_id() == std::vector<std::string>{"a", "b", "x", "y"});
  CHECK(spec.added_tokens.size() == 3);
  CHECK(spec.added_tokens.front().lstrip);
}

TEST_CASE("a damaged tokenizer file is refused with the cause") {
  CHECK_FAILS(parse(R"({"model": )"), "f is not valid JSON");
  CHECK_FAILS(parse("[]"), "must hold a JSON object");
  CHECK_FAILS(parse("{}"), "has no model.vocab");
  CHECK_FAILS(parse(R"({"a": )" + std::string(100, '[')), "limit of 64");
  CHECK_FAILS(parse(R"({"added_tokens": [{"id": 1}]})"), "of added_tokens");
  CHECK_FAILS(parse_model(R"("vocab": {"a": -1})"), "a token and its id");
  CHECK_FAILS(parse_model(R"("vocab": {"a": 4000000000})"), "ids must be below");
  CHECK_FAILS(parse_model(R"("vocab": [["a"]])"), "a token and its score");
  CHECK_FAILS(parse_model(R"("type": "BPE", "vocab": [])"), "does not suit its model.type");
  for (const std::string merge : {R"("a b c")", R"(["a"])", R"(["a", "b", "c"])", "[[]]", "1"}) {
    CHECK_FAILS(parse_model(R"("vocab": {}, "merges": [)" + merge + "]"), "a pair of tokens");
  }
}
