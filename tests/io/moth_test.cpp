#include <ATen/ATen.h>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/io/load_model.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tokengraft {
namespace {

using testing::data_path;

at::Tensor expected(const std::string& name) {
  return open_safetensors(data_path("moth/expected.safetensors")).tensors.at(name).load();
}

at::Tensor logits_of(const Decoder& model) {
  const auto ids = expected("input_ids");
  return model.logits(model.forward({ids, at::arange(ids.size(0)), {ids.size(0)}}));
}

bool near(const at::Tensor& ours, const at::Tensor& right, double share = 1e-4) {
  return at::allclose(ours, right, 0, share * right.abs().max().item<double>());
}

TEST_CASE("moth's export and snapshots give its own program's logits") {
  CHECK(near(logits_of(*load_model(data_path("moth/exported"))), expected("logits")));
  CHECK(near(logits_of(*load_model(data_path("moth/snapshot.pt"))), expected("logits_snapshot")));
  CHECK(near(logits_of(*load_model(data_path("moth/snapshot-meta.pt"))), expected("logits_snapshot")));
  const auto in_bf16 = logits_of(*load_model(data_path("moth/exported"), {.dtype = at::kBFloat16}));
  CHECK(near(in_bf16.to(at::kFloat), expected("logits"), 0.1));
}

TEST_CASE("a loaded model has a precision of its own, and no integer dtype stands for one") {
  CHECK_FALSE(load_model(data_path("moth/exported"), {.dtype = Precision::automatic()})->precision().is_automatic());
  CHECK(Precision::int8().dtype() == at::kFloat);
  CHECK(Precision::int8() != Precision(at::kFloat));
  CHECK_FAILS(Precision(at::kChar).name(), "Precision::int8()");
  CHECK_FAILS(Precision(at::kHalf).name(), "not in F16");
}

TEST_CASE("moth generates its own program's greedy ids") {
  const auto fixture = parse_json(read_text(data_path("moth/expected.json")), "expected.json");
  const auto prompt = fixture["prompt_ids"].get<std::vector<std::int64_t>>();
  for (const bool low_memory : {false, true}) {
    const auto model = load_model(data_path("moth/exported"), {.low_memory = low_memory});
    CHECK(Json(generate(*model, prompt, {.steps = 16, .sampling = {.temperature = 0}}).ids) == fixture["greedy_ids"]);
  }
}

TEST_CASE("low-memory moth gives the same bits, also after its file is replaced, and cannot train its tables") {
  const testing::ScratchFolder scratch;
  std::filesystem::copy(data_path("moth/exported"), scratch / "moth");
  const auto model = load_model(scratch / "moth", {.low_memory = true});
  std::filesystem::rename(scratch.write("other", "other"), scratch / "moth/model.safetensors");
  CHECK(at::equal(logits_of(*model), logits_of(*load_model(data_path("moth/exported")))));
  CHECK_FALSE(installed_engram(*model, 0));
  CHECK_THROWS_AS(installed_engram(*model, 1).value()->train_table(), Error);
  CHECK_FAILS(load_model(data_path("moth/snapshot.pt"), {.low_memory = true}), "needs an exported folder");
}

TEST_CASE("a moth with a missing or an unexpected tensor is refused") {
  const auto whole = Checkpoint::open(data_path("moth/exported"));
  for (const std::string name : {"cid_map", "blocks.2.attn.w_kv_global.weight", "blocks.3.engram.w_v.weight"}) {
    auto changed = whole;
    changed.tensors.erase(name);
    CHECK_FAILS(load_model(changed), name);
  }
  auto changed = whole;
  changed.tensors["blocks.1.attn.w_kv_global.weight"] = whole.tensor("blocks.0.attn.w_kv_global.weight");
  CHECK_FAILS(load_model(changed), "unexpected tensor, 'blocks.1.attn.w_kv_global.weight'");
}

}  // namespace
}  // namespace tokengraft
