#include <catch2/catch_test_macros.hpp>

#include "tokengraft/io/bytes.h"

#include "fuzz/parsers.h"
#include "support/test_files.h"

namespace tg = tokengraft;

// A file is named PARSER.VERDICT.WHAT, where the verdict is "read" or "refused".
TEST_CASE("Each input that the fuzzer found a fault with is read, or refused with an error") {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(tg::testing::data_path("fuzz"))) {
    const auto name = entry.path().filename().string();
    CAPTURE(name);
    const bool read = tg::fuzz::feed(name.substr(0, name.find('.')), tg::Bytes::of_file(entry.path()).text());
    CHECK(read == (name.find(".read.") != std::string::npos));
    ++count;
  }
  CHECK(count > 0);
}
