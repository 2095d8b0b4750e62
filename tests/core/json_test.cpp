#include "tokengraft/core/json.h"

#include "tokengraft/core/utf8.h"

#include "support/assertions.h"

namespace tg = tokengraft;

TEST_CASE("JSON nested past the limit is refused, and brackets inside strings do not count") {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(tg::parse_json(nested(64), "f").is_array());
  CHECK_FAILS(tg::parse_json(nested(65), "f"), "limit of 64");
  CHECK(tg::parse_json(R"("\")" + nested(100) + '"', "f").is_string());
}

TEST_CASE("a config keeps its key order and Python's words for non-finite numbers") {
  const std::string text = "{\n  \"z\": [\n    -Infinity,\n    Infinity\n  ],\n  \"a\": \"NaN\"\n}\n";
  CHECK(tg::dump_config(tg::parse_config(text, "config.json")) == text);
  CHECK_FAILS(tg::parse_config("[1]", "config.json"), "config.json must hold a JSON object");
  CHECK_FAILS(tg::parse_config("{\"a\":", "config.json"), "config.json is not valid JSON");
}

TEST_CASE("text in a message cannot drive the terminal") {
  CHECK(tg::in_quotes("é\x1b[2J\n\xff") == "'é\\x1b[2J\\n\\xff'");
  CHECK_FAILS(tg::require_utf8("aé\xc3", "the list"), "the list is not valid UTF-8 at byte 3");
}
