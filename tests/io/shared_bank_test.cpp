#include <ATen/ATen.h>

#include "tokengraft/io/convert.h"
#include "tokengraft/io/inspect.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/io/slice.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tokengraft::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kBankFile = "model-00001-of-00004.safetensors";
constexpr const char* kAlias = "shared_bank.views.1";

Checkpoint open_fixture() { return Checkpoint::open(data_path("shared-bank")); }

Checkpoint holding(const at::Tensor& tensor) { return {.tensors = {{"x", LazyTensor(tensor)}}}; }

void check_against_fixture(const Checkpoint& bank) {
  const Json expected = parse_json(read_text(data_path("shared-bank/expected.json")), "expected.json");
  for (const Json& slice : expected["slices"]) {
    const SliceOptions options{.start = slice["start"], .length = slice["length"], .bits = slice["bits"]};
    CHECK(values_json(read_slice(bank, slice["name"], options)) == slice["values"]);
  }
  const Json report = inspect(bank);
  CHECK(report["tensor_count"] == expected["info"].size());
  for (const auto& [name, info] : expected["info"].items()) {
    CHECK(report["tensor_dtypes"][name] == info["dtype"]);
    CHECK(report["tensor_shapes"][name] == info["shape"]);
  }
}

/// Opens a copy of the fixture whose index has `value` at `pointer`.
Checkpoint open_with(const std::string& pointer, const Json& value) {
  const ScratchFolder folder;
  fs::copy(data_path("shared-bank"), folder.path());
  Json index = parse_json(read_text(folder / kIndex), kIndex);
  index[Json::json_pointer(pointer)] = value;
  folder.write(kIndex, dump_json(index));
  return Checkpoint::open(folder.path());
}

TEST_CASE("a shared bank's slices, bit slices and info are those of its original reader") {
  check_against_fixture(open_fixture());
  check_against_fixture(Checkpoint::open(data_path("shared-bank") / kIndex));
}

TEST_CASE("inspect shows aliases as aliases and counts the bank once") {
  const Json report = inspect(open_fixture());
  CHECK(report["aliases"].size() == 3);
  CHECK(report["aliases"][kAlias] == "shared_bank.weight");
  CHECK(report["total_bytes"] == 37 * 11 + 2 * (6 * 7 + 9));
  CHECK_THAT(describe(open_fixture()), Catch::Matchers::ContainsSubstring("[37, 11]  alias of shared_bank.weight"));
}

TEST_CASE("converting a shared bank stores it once") {
  const ScratchFolder folder;
  convert(open_fixture(), folder / "copy");
  const Checkpoint copy = Checkpoint::open(folder / "copy");
  check_against_fixture(copy);
  CHECK(copy.tensors.size() == 3);

  convert(open_fixture(), folder / "flat.pt");
  const TensorMap shared = flatten_tensors(open_pt(folder / "flat.pt"));
  CHECK(shared.at(kAlias).bytes().extents()[0].offset == shared.at("shared_bank.weight").bytes().extents()[0].offset);

  const CapturedWarnings warnings;
  convert(open_fixture(), folder / "flat.safetensors");
  CHECK(open_safetensors(folder / "flat.safetensors").tensors.size() == 3);
  CHECK(open_safetensors(folder / "flat.safetensors").metadata.at(kAlias) == "shared_bank.weight");
  CHECK_THAT(warnings.text, Catch::Matchers::ContainsSubstring("3 aliases"));
}

TEST_CASE("a slice out of range is refused") {
  const Checkpoint bank = open_fixture();
  CHECK_FAILS(read_slice(bank, kAlias, {.start = 400, .length = 8}), "out of range");
  CHECK_FAILS(read_slice(bank, kAlias, {.start = 408}), "out of range");
  CHECK_FAILS(read_slice(bank, kAlias, {.start = INT64_MAX, .length = 2}), "out of range");
  CHECK_FAILS(read_slice(bank, kAlias, {.start = 3256, .length = 1, .bits = true}), "out of range");
  CHECK_FAILS(read_slice(bank, kAlias, {.start = -1, .length = 1}), "negative");
  CHECK_FAILS(read_slice(bank, kAlias, {.length = -1}), "negative");
  CHECK_FAILS(read_slice(bank, kAlias, {.length = kMaxSliceLength + 1}), "limit of 1000000");
  CHECK_FAILS(read_slice(bank, "blocks.0.weight", {.length = 1, .bits = true}), "only from a U8 tensor");
  CHECK_FAILS(read_slice(bank, "shared_bank.views.9", {}), "no tensor 'shared_bank.views.9'");
}

TEST_CASE("a slice reads only its own bytes") {
  std::int64_t read = 0;
  const auto rows = [&](std::int64_t begin, std::int64_t count) {
    read += count;
    return at::arange(begin, begin + count).to(at::kByte);
  };
  const Checkpoint counted{.tensors = {{"x", LazyTensor::from_rows(DType::U8, {std::int64_t{1} << 40}, rows)}}};
  CHECK(values_json(read_slice(counted, "x", {.start = 5, .length = 2})) == Json{5, 6});
  CHECK(values_json(read_slice(counted, "x", {.start = 15, .length = 3, .bits = true})) == Json{0, 0, 1});
  CHECK(read == 4);
}

TEST_CASE("sliced values of every kind are exact in JSON") {
  const auto all = [](const at::Tensor& tensor) {
    return dump_json(values_json(read_slice(holding(tensor), "x", {.length = tensor.numel()})));
  };
  CHECK(all(at::tensor({1.5F, NAN, -INFINITY}).to(at::kBFloat16)) == R"([1.5,"NaN","-Infinity"])");
  CHECK(all(at::tensor({INT64_MAX})) == "[9223372036854775807]");
  CHECK(all(at::full({1}, -1, at::kLong).view(at::kUInt64)) == "[18446744073709551615]");
  CHECK(all(at::arange(2).to(at::kBool)) == "[false,true]");
  CHECK(all(at::ones({1}, at::kComplexFloat)) == "[[1.0,0.0]]");
}

TEST_CASE("a shared bank with a bad index is refused") {
  CHECK_FAILS(open_with("/metadata/canonical_bank", "../bank.safetensors"), "outside");
  CHECK_FAILS(open_with("/metadata/canonical_bank", (data_path("shared-bank") / kBankFile).string()), "outside");
  CHECK_FAILS(open_with("/weight_map/blocks.0.weight", "../x.safetensors"), "outside");
  CHECK_FAILS(open_with("/metadata/canonical_bank", "model-00002-of-00004.safetensors"), "canonical_bank");
  CHECK_FAILS(open_with("/metadata/alias_tensor", "absent"), "'absent'");
  CHECK_FAILS(open_with("/metadata/alias_prefix", 3), "metadata.alias_prefix");
  CHECK_FAILS(open_with("/metadata/format", "the-net-shared-aliases-v3"), "only 'the-net-shared-aliases-v2'");
}

TEST_CASE("a shared bank's links may reach its own cache entry, and no further") {
  const ScratchFolder root;
  const auto open_linked = [&](const std::string& folder, const char* file, const std::string& real) {
    fs::create_directories(root / folder);
    fs::create_directories((root / real).parent_path());
    fs::copy(data_path("shared-bank"), root / folder);
    fs::rename(root / folder / file, root / real);
    fs::create_symlink(root / real, root / folder / file);
    return Checkpoint::open(root / folder);
  };
  check_against_fixture(open_linked("a", kBankFile, "a/inner/blob"));
  check_against_fixture(open_linked("models--x--y/snapshots/1", kBankFile, "models--x--y/blobs/1"));
  CHECK_FAILS(open_linked("b", kBankFile, "b2/blob"), "outside the shared bank's folder");
  CHECK_FAILS(open_linked("c", kIndex, "index"), "outside the shared bank's folder");
  CHECK_FALSE(open_linked("d", "expected.json", "side").files.contains("expected.json"));
  fs::rename(root / "d/expected.json", root / "d/README.md");
  CHECK_FAILS(Checkpoint::open(root / "d"), "outside the shared bank's folder");
  CHECK_FAILS(open_linked("models--x--y/snapshots/2", kBankFile, "models--x--z/blobs/1"), "outside the shared bank's");
}

}  // namespace
}  // namespace tokengraft::testing
