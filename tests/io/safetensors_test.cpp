#include "tokengraft/io/safetensors.h"

#include <ATen/ATen.h>

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;
using tg::testing::ScratchFolder;

namespace {

std::string file_with(const std::string& header, std::size_t data_bytes, std::optional<std::uint64_t> claimed = {}) {
  const std::uint64_t length = claimed.value_or(header.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data_bytes, '\1');
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape, int begin, int end) {
  return tg::concat('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":[)", begin, ',',
                    end, "]}");
}

}  // namespace

TEST_CASE("each kind of damage to a safetensors file is named") {
  const auto a = entry("a", "F32", "[2]", 0, 8);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"abc", "truncated"},
      {file_with("{}", 0, 100'000'001), "over the limit of 100000000"},
      {file_with("{}", 0, 50), "truncated"},
      {file_with('{' + a + '}', 7), "truncated"},
      {file_with('{' + a + '}', 9), "1 trailing bytes"},
      {file_with('{' + a + ',' + entry("b", "F32", "[2]", 4, 12) + '}', 12), "'b' overlaps"},
      {file_with('{' + a + ',' + entry("b", "F32", "[2]", 12, 20) + '}', 20), "'b' leaves a gap"},
      {file_with('{' + entry("a", "F32", "[3]", 0, 8) + '}', 8), "takes 12 bytes"},
      {file_with('{' + entry("a", "F32", "[4611686018427387904,4]", 0, 0) + '}', 0), "overflows"},
      {file_with('{' + entry("a", "F4", "[3]", 0, 2) + '}', 2), "not whole bytes"},
      {file_with('{' + entry("a", "F32", "[-2]", 0, 8) + '}', 8), "not a list of sizes"},
      {file_with('{' + entry("a", "F32", "[2]", 8, 0) + '}', 8), "not a begin and an end"},
      {file_with('{' + entry("a", "F33", "[2]", 0, 8) + '}', 8), "unknown dtype 'F33'"},
      {file_with(R"({"a":3})", 0), "must have a dtype"},
      {file_with(R"({"__metadata__":{"n":1}})", 0), "names to strings"},
      {file_with(std::string("{}\0\0", 4), 0), "NUL"},
      {file_with("[]", 0), "not a JSON object"},
      {file_with("{\"\xff\":1}", 0), "not valid JSON"},
      {file_with(std::string(100000, '['), 0), "limit of 64 levels"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"},
  };
  const ScratchFolder scratch;
  for (const auto& [content, cause] : cases) {
    const auto path = scratch.write("bad.safetensors", content);
    CHECK_FAILS(tg::open_safetensors(path), cause);
  }
}

TEST_CASE("null metadata, padding, scalars, empty tensors and types that LibTorch lacks copy through") {
  const ScratchFolder scratch;
  const auto header = '{' + entry("four", "F4", "[2,3]", 0, 3) + R"(,"__metadata__":null,)" +
                      entry("none", "F32", "[0,5]", 3, 3) + ',' + entry("scalar", "I64", "[]", 3, 11) + "} \n";
  tg::save_safetensors(tg::open_safetensors(scratch.write("in", file_with(header, 11))), scratch / "out");

  const auto copy = tg::open_safetensors(scratch / "out").tensors;
  CHECK(copy.at("four").bytes().text() == "\1\1\1");
  CHECK(copy.at("none").load().sizes() == at::IntArrayRef{0, 5});
  CHECK(copy.at("scalar").map().item<std::int64_t>() == 0x0101010101010101);
  CHECK(copy.at("scalar").bytes().extents().front().offset % 8 == 0);
  CHECK_FAILS(copy.at("four").load(), "LibTorch has no F4");
}

TEST_CASE("writing to a mapped tensor does not reach its file") {
  const ScratchFolder scratch;
  tg::save_safetensors({{{"x", tg::LazyTensor(at::ones({4096}))}}}, scratch / "f");
  const auto x = tg::open_safetensors(scratch / "f").tensors.at("x");
  x.map().zero_();
  CHECK(at::equal(x.load(), at::ones({4096})));
}

TEST_CASE("any byte range of a joined, cast tensor reads as that of the whole") {
  at::manual_seed(0);
  const auto values = at::randn({37, 5});
  const tg::LazyTensor stored(values);
  auto bytes = stored.rows(20, 17).to(tg::DType::BF16).bytes();
  bytes.append(stored.rows(0, 20).to(tg::DType::BF16).bytes());
  const auto expected = tg::LazyTensor(values.roll(17, 0).to(at::kBFloat16)).bytes().text();
  for (std::size_t offset = 0; offset < expected.size(); offset += 13) {
    const auto size = std::min<std::size_t>(offset % 200, expected.size() - offset);
    REQUIRE(bytes.slice(offset, size).text() == expected.substr(offset, size));
  }
  CHECK_FAILS(stored.rows(30, 8), "Cannot take 8 rows");
}
