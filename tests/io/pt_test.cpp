#include "tokengraft/io/pt.h"

#include <random>

#include <ATen/ATen.h>

#include "tokengraft/io/safetensors.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tokengraft::testing {
namespace {

using namespace std::string_literals;
using Dict = PtValue::Dict;
using List = PtValue::List;

std::string repeated(const std::string& text, std::size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

std::string text_of(const std::string& text) { return "U" + std::string(1, static_cast<char>(text.size())) + text; }

std::string integer_of(std::int64_t value) { return "\x8a\x08" + std::string(reinterpret_cast<char*>(&value), 8); }

std::string tuple_of(const Shape& values) {
  std::string items;
  for (const std::int64_t value : values) items += integer_of(value);
  return '(' + items + 't';
}

/// Opens a file in the older layout whose value is built by `opcodes`; `storages` lists the keys and holds the data.
PtValue open_pickled(const std::string& opcodes, const std::string& storages = "].") {
  const ScratchFolder folder;
  return open_pt(folder.write(
      "x.pt", "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}." + opcodes + '.' + storages));
}

/// A view of a storage that holds the bytes 0 to 5.
LazyTensor open_view(std::int64_t offset, const Shape& shape, const Shape& strides) {
  const std::string storage =
      '(' + text_of("storage") + "ctorch\nByteStorage\n" + text_of("k") + text_of("cpu") + "K\x06NtQ";
  return open_pickled("ctorch._utils\n_rebuild_tensor_v2\n(" + storage + integer_of(offset) + tuple_of(shape) +
                          tuple_of(strides) + "\x89NtR",
                      ']' + text_of("k") + "a.\x06\0\0\0\0\0\0\0\0\1\2\3\4\5"s)
      .as<LazyTensor>("the view");
}

TEST_CASE("PyTorch files of every layout hold the tensors that torch reads from them") {
  for (const std::string name : {"legacy", "mixed", "protocol4", "shared_storage", "state_dict"}) {
    const TensorMap found = flatten_tensors(open_pt(data_path("pickles/" + name + ".pt")));
    const TensorMap expected = open_safetensors(data_path("pickles/" + name + ".safetensors")).tensors;
    CAPTURE(name);
    CHECK(safetensors_bytes({found}).text() == safetensors_bytes({expected}).text());
  }
}

TEST_CASE("a contiguous tensor of a PyTorch file is a byte range of that file") {
  for (const char* name : {"pickles/legacy.pt", "pickles/protocol4.pt"}) {
    const auto extents = open_pt(data_path(name)).at("weight", name).as<LazyTensor>(name).bytes().extents();
    REQUIRE(extents.size() == 1);
    CHECK(extents[0].file() != nullptr);
  }
}

TEST_CASE("an object of an unknown class is kept by name, and cannot be saved") {
  const PtValue mixed = open_pt(data_path("pickles/mixed.pt"));
  CHECK(mixed.at("args", "mixed").as<PtValue::Opaque>("args").type == "argparse.Namespace");
  CHECK_FAILS(pt_bytes(mixed), "argparse.Namespace");
  CHECK_FAILS(mixed.at("absent", "mixed"), "mixed has no key 'absent'. It has 'tokens_seen', ");
  CHECK_FAILS(mixed.at("lr", "mixed").as<LazyTensor>("lr"), "lr is a float, not a tensor");
}

TEST_CASE("saved values read back the same, from the same bytes each time") {
  const at::Tensor table = at::arange(12, at::kFloat).view({3, 4});
  const PtValue value = Dict{{"z", List{{}, true, -1, std::int64_t{1} << 40, INT64_MIN, 0.1, "é"}},
                             {"a", Dict{{"table", LazyTensor(table)}}}};
  const ScratchFolder folder;
  save_pt(value, folder / "x.pt");
  const PtValue read = open_pt(folder / "x.pt");
  CHECK(plain_json(read).dump() ==
        R"({"z":[null,true,-1,1099511627776,-9223372036854775808,0.1,"é"],"a":{"table":null}})");
  CHECK(flatten_tensors(read).at("a.table").load().equal(table));
  CHECK(pt_bytes(read).text() == read_text(folder / "x.pt"));
  CHECK_FAILS(save_pt(read, folder / "x.pt", {.force = true}, {folder / "x.pt"}), "source");
}

TEST_CASE("tensors whose joined keys collide are refused") {
  const LazyTensor tensor(at::zeros({1}));
  CHECK_FAILS(flatten_tensors(Dict{{"a.0", tensor}, {"a", List{tensor}}}), "both named 'a.0'");
  CHECK(flatten_tensors(tensor).contains("tensor"));
}

TEST_CASE("a pickle that asks for a call is refused by name, however it asks") {
  CHECK_FAILS(open_pickled("cos\ngetcwd\n)R"), "asks to call 'os.getcwd'");
  CHECK_FAILS(open_pickled(text_of("os") + text_of("getcwd") + "\x93)R"), "asks to call 'os.getcwd'");
  CHECK_FAILS(open_pickled("(ios\ngetcwd\n"), "asks to call 'os.getcwd'");
  CHECK_FAILS(open_pickled("(cos\ngetcwd\no"), "asks to call 'os.getcwd'");
  CHECK_FAILS(open_pickled("c__builtin__\neval\n)R0N"), "asks to call 'builtins.eval'");
  CHECK_FAILS(open_pickled("ctorch._tensor\n_rebuild_from_type_v2\n(cos\ngetcwd\nN)NtR"), "asks to call 'os.getcwd'");
}

TEST_CASE("a pickle past a limit on nesting, size or expansion is refused") {
  CHECK(open_pickled("N" + repeated("\x85", 63)).get_if<List>() != nullptr);
  CHECK_FAILS(open_pickled("N" + repeated("\x85", 500'000)), "64 levels");
  CHECK_FAILS(open_pickled("]q\1h\1a"), "contains itself");
  CHECK_FAILS(open_pickled("N" + repeated("q\1h\1\x86", 40)), "expands past the limit");
  CHECK_FAILS(open_pickled("X\0\0\1\0"s + std::string(1 << 16, 'a') + repeated("q\1h\1\x86", 12)), "expands past");
  CHECK_FAILS(open_pickled(repeated("(", 2'000'001)), "limit of 2000000");
  CHECK_FAILS(open_pickled("\x8d\xff\xff\xff\xff\xff\xff\xff\xff"), "cut short");
}

TEST_CASE("Python 2's ordered dicts and long integers are read") {
  const PtValue value = open_pickled("ccollections\nOrderedDict\n]](" + text_of("step") + "I5000000000\nea\x85R");
  CHECK(plain_json(value).dump() == R"({"step":5000000000})");
}

TEST_CASE("a view must lie inside its storage") {
  CHECK(open_view(1, {2, 2}, {1, 3}).bytes().text() == "\1\4\2\5");
  CHECK(open_view(5, {3}, {0}).bytes().text() == "\5\5\5");
  CHECK_FAILS(open_view(2, {2, 2}, {1, 3}), "does not lie in its storage");
  CHECK_FAILS(open_view(6, {}, {}), "does not lie in its storage");
  CHECK_FAILS(open_view(-1, {1}, {1}), "does not lie in its storage");
  CHECK_FAILS(open_view(5, {2}, {-1}), "does not lie in its storage");
  CHECK_FAILS(open_view(0, {-1}, {1}), "does not lie in its storage");
  CHECK_FAILS(open_view(0, {2, 2}, {1}), "does not lie in its storage");
  CHECK_FAILS(open_view(0, {5}, {std::int64_t{1} << 62}), "does not lie in its storage");
  CHECK_FAILS(open_view(0, {std::int64_t{1} << 32, std::int64_t{1} << 32}, {0, 0}), "does not lie in its storage");
  CHECK_FAILS(open_view(0, {std::int64_t{1} << 40}, {0}), "past the limit");
}

TEST_CASE("a PyTorch file cut anywhere is refused, and a changed byte gives values or our own error") {
  const ScratchFolder folder;
  const CapturedWarnings warnings;
  std::mt19937 random(0);
  for (const char* name : {"pickles/legacy.pt", "pickles/mixed.pt", "pickles/protocol4.pt"}) {
    const std::string whole = read_text(data_path(name));
    int refused = 0;
    for (int round = 0; round < 500; ++round) {
      CHECK_FAILS(open_pt(folder.write("cut.pt", whole.substr(0, random() % whole.size()))), "cut.pt");
      std::string changed = whole;
      changed[random() % changed.size()] = static_cast<char>(random());
      refused += !failure_of([&] {
                    (void)safetensors_bytes({flatten_tensors(open_pt(folder.write("changed.pt", changed)))}).text();
                  }).empty();
    }
    CHECK(refused > 0);
  }
}

}  // namespace
}  // namespace tokengraft::testing
