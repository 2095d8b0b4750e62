#include <cstring>

#include "tokengraft/io/convert.h"
#include "tokengraft/io/inspect.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tokengraft::testing {
namespace {

/// Opens `name` with the header's i32 at `offset` set to `value`.
Checkpoint open_patched(const std::string& name, std::size_t offset, std::int32_t value) {
  std::string content = read_text(data_path("blzt/" + name));
  std::memcpy(content.data() + offset, &value, sizeof value);
  const ScratchFolder folder;
  return Checkpoint::open(folder.write(name, content));
}

Checkpoint open_with_vocabulary(const std::string& pointer, const Json& value) {
  Json vocabulary = parse_json(read_text(data_path("blzt/vocab.json")), "vocab.json");
  vocabulary[Json::json_pointer(pointer)] = value;
  const ScratchFolder folder;
  return Checkpoint::open(data_path("blzt/v4.bin"), {.blzt = {.vocab = folder.write("v.json", dump_json(vocabulary))}});
}

TEST_CASE("a BLZT file's tensors are the third of it that is not Adam's state") {
  const Checkpoint plain = Checkpoint::open(data_path("blzt/v2.bin"));
  CHECK(inspect(plain)["format"] == "blzt");
  CHECK(inspect(plain)["total_bytes"] == (std::filesystem::file_size(plain.path) - 96) / 3);
  CHECK(plain.tensor("model.layers.0.self_attn.q_proj.weight").bytes().extents().at(0).offset == 96);
}

TEST_CASE("padding in a BLZT header before version 4 is ignored") {
  CHECK(open_patched("v2.bin", 84, 77).config()["num_key_value_heads"] == 4);
}

TEST_CASE("a BLZT header that disagrees with itself or the file is refused") {
  CHECK_FAILS(open_patched("v4.bin", 0, 0x12345678), "magic");
  CHECK_FAILS(open_patched("v4.bin", 4, 5), "version 5");
  CHECK_FAILS(open_patched("v4.bin", 16, 3), "has a size of 212352 bytes, but its BLZT header describes 275");
  CHECK_FAILS(open_patched("v4.bin", 16, INT32_MAX), "header describes");
  CHECK_FAILS(open_patched("v4.bin", 20, -1), "vocab_size -1");
  CHECK_FAILS(open_patched("v2.bin", 32, 0), "n_heads 0");
  CHECK_FAILS(open_patched("v2.bin", 32, 5), "sizes disagree");
  CHECK_FAILS(open_patched("v4.bin", 84, 3), "sizes disagree");

  const ScratchFolder folder;
  const std::string whole = read_text(data_path("blzt/v4.bin"));
  CHECK_FAILS(Checkpoint::open(folder.write("a.bin", whole.substr(0, 50))), "truncated");
  CHECK_FAILS(Checkpoint::open(folder.write("b.bin", whole.substr(0, whole.size() - 4))), "truncated");
  CHECK_FAILS(Checkpoint::open(folder.write("c.bin", whole + "tail")), "header describes 212352");
}

TEST_CASE("a version 3 BLZT file is refused until its variant is named") {
  CHECK(Checkpoint::open(data_path("blzt/v3.bin"), {.blzt = {.variant = "RoPE"}}).metadata["blzt_variant"] == "rope");
  CHECK_FAILS(Checkpoint::open(data_path("blzt/v3.bin")), "`blzt.variant");

  CHECK_FAILS(Checkpoint::open(data_path("blzt/v3.bin"), {.blzt = {.variant = "x"}}), "plain, rope, scaled");
  CHECK_FAILS(Checkpoint::open(data_path("blzt/v4.bin"), {.blzt = {.grouping = "x"}}), "blocks, cyclic");
}

TEST_CASE("a BLZT vocabulary that contradicts itself or the model is refused") {
  CHECK_FAILS(open_with_vocabulary("/merges", Json::array()), "not a BLZT vocabulary");
  CHECK_FAILS(open_with_vocabulary("/vocab/300", {1, 2}), "the model has 300 tokens");
  CHECK_FAILS(open_with_vocabulary("/vocab/x", {1, 2}), "'x' where an id belongs");
  CHECK_FAILS(open_with_vocabulary("/vocab/299", {1, 256}), "list of bytes");
  CHECK_FAILS(open_with_vocabulary("/vocab/7", {8}), "id 7 is not");
  CHECK_FAILS(open_with_vocabulary("/merges/97,97", 257), "does not give the bytes");
  CHECK_FAILS(open_with_vocabulary("/merges/97", 256), "must have the form");
}

TEST_CASE("converting a BLZT file never replaces its vocabulary") {
  const ScratchFolder folder;
  const auto vocab = folder.write("vocab.json", read_text(data_path("blzt/vocab.json")));
  const Checkpoint model = Checkpoint::open(data_path("blzt/v4.bin"), {.blzt = {.vocab = vocab}});
  CHECK_FAILS(convert(model, folder.path(), {.write = {.force = true}}), "source");
}

}  // namespace
}  // namespace tokengraft::testing
