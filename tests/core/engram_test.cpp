#include "tokengraft/core/engram.h"

#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/io/safetensors.h"
#include "tokengraft/io/tokenizer_files.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;

namespace {

using Ids = std::vector<std::int64_t>;

at::Tensor stored(const std::string& file, const std::string& name) {
  return tg::open_safetensors(tg::testing::data_path(file + ".safetensors")).tensors.at(name).load();
}

Ids ids_of(const at::Tensor& tensor) {
  const auto* first = tensor.const_data_ptr<std::int64_t>();
  return {first, first + tensor.numel()};
}

bool close(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && at::allclose(a, b, 1e-4, 1e-5);
}

/// The second Engram layer of DeepSeek's module, with a batch that it ran.
struct DeepSeek {
  static at::Tensor weight(const std::string& name) { return stored("engram/module", name); }
  static at::Tensor expected(const std::string& name) { return stored("engram/expected", name); }

  DeepSeek() { config.multipliers = ids_of(expected("multipliers").repeat(4)); }

  [[nodiscard]] tg::Engram module(const tg::EngramOptions& options = {}) const {
    return tg::Engram(config, id_map, weights, options);
  }

  tg::EngramConfig config = tg::deepseek_engram_configs(
      {.heads_per_order = 2, .rows_per_head = 101, .head_width = 4, .width = 16}, {.layers = 2, .pad_id = 332})[1];
  tg::EngramWeights weights{weight("multi_head_embedding.embedding.weight"),
                            weight("key_projs.0.weight"),
                            weight("value_proj.weight"),
                            weight("key_projs.0.bias"),
                            weight("value_proj.bias"),
                            weight("norm1.0.weight"),
                            weight("norm2.0.weight"),
                            weight("short_conv.conv.weight"),
                            weight("short_conv.norms.0.weight")};
  at::Tensor id_map = expected("compressed_ids");
  at::Tensor ids = expected("input_ids").flatten();
  at::Tensor hidden = expected("hidden").flatten(0, 1);
  at::Tensor output = expected("output").flatten(0, 1);
  Ids lengths = {20, 20};
};

/// The fixture's tokenizer, with more tokens from id 400 up.
tg::Tokenizer tokenizer_with(const std::vector<std::string>& added) {
  auto json = tg::parse_json(tg::read_text(tg::testing::data_path("engram/tokenizer.json")), "tokenizer.json");
  json["model"]["vocab"]["<pad>"] = 399;
  for (std::size_t i = 0; i < added.size(); ++i) json["model"]["vocab"][added[i]] = 400 + i;
  return tg::load_tokenizer({.files = {{"tokenizer.json", tg::Bytes::of_text(tg::dump_json(json))}}});
}

}  // namespace

TEST_CASE_METHOD(DeepSeek, "Engram gives DeepSeek's primes, hashes and output for two packed documents") {
  CHECK(config.primes == ids_of(expected("primes")));
  CHECK(module()
            ->addresses(ids, lengths)
            .equal(expected("hashes").flatten(0, 1) + weight("multi_head_embedding.offsets")));
  CHECK(close(module()->forward(hidden, ids, lengths), output));
  CHECK(close(module()->forward(hidden, ids, Ids{0, 20, 0, 20}), output));
  CHECK_FALSE(close(module()->forward(hidden, ids), output));
}

TEST_CASE("Engram gives moth's primes, multipliers and addresses") {
  for (const int layer : {1, 3}) {
    const auto expected = [&](const char* name) { return stored("moth/expected", tg::concat(name, '.', layer)); };
    const auto config =
        tg::moth_engram_config({.heads_per_order = 2, .rows_per_head = 53, .head_width = 4, .width = 32}, layer);
    CHECK(config.primes == ids_of(expected("primes")));
    CHECK(config.multipliers == ids_of(expected("multipliers")));
    const tg::Engram engram(config, stored("moth/exported/model", "cid_map"), tg::untrained_engram_weights(config));
    CHECK(engram->addresses(stored("moth/expected", "input_ids")).equal(expected("addresses")));
    CHECK(engram->parameters().size() == 3);
  }
}

TEST_CASE_METHOD(DeepSeek, "Engram decodes in steps of any size, with a state that does not grow") {
  const auto engram = module();
  tg::EngramState state;
  std::int64_t at = 0;
  for (const int count : {1, 1, 0, 4, 11, 1, 2}) {
    CHECK(
        close(engram->step(hidden.narrow(0, at, count), ids.narrow(0, at, count), state), output.narrow(0, at, count)));
    CHECK_FAILS(engram->step(hidden, ids.narrow(0, 0, 1), state), "hidden state of shape [1, 16]");
    CHECK(state.recent_ids.size() == 2);
    CHECK(state.recent_values.size(0) == 9);
    at += count;
  }
}

TEST_CASE_METHOD(DeepSeek, "a read-only bf16 Engram table gives the loaded table's bits, and refuses to train") {
  const tg::testing::ScratchFolder folder;
  const auto rounded = weights.table.to(at::kBFloat16);
  tg::save_safetensors({.tensors = {{"table", tg::LazyTensor(rounded)}}}, folder / "table.safetensors");
  weights.table = rounded.to(at::kFloat);
  const auto loaded = module()->forward(hidden, ids);

  weights.table = tg::open_safetensors(folder / "table.safetensors").tensors.at("table").map();
  auto mapped = module({.read_only_table = true});
  mapped->to(at::kCPU, at::kFloat);
  CHECK(mapped->weights().table.data_ptr() == weights.table.data_ptr());
  CHECK(mapped->weights().table.scalar_type() == at::kBFloat16);
  CHECK(mapped->forward(hidden, ids).equal(loaded));
  CHECK_FALSE(mapped->named_parameters().contains("table"));
  CHECK_FAILS(mapped->train_table(), "read-only mapping");
  weights.table.requires_grad_();
  CHECK_FAILS(mapped->forward(hidden, ids), "read-only mapping");
}

TEST_CASE_METHOD(DeepSeek, "an Engram table follows its module to a device, unless it is to stay on the host") {
  auto staying = module({.read_only_table = true, .table_on_host = true});
  staying->to(at::kBFloat16);
  CHECK(staying->weights().key.scalar_type() == at::kBFloat16);
  CHECK(at::allclose(staying->forward(hidden, ids, lengths), output, 0.1, 0.1));

  // The meta device stands in for a second one: it computes shapes only.
  for (auto* tensor : {&weights.key, &weights.value, &weights.key_bias, &weights.value_bias, &weights.key_norm,
                       &weights.hidden_norm, &weights.conv, &weights.conv_norm}) {
    *tensor = tensor->to(at::kMeta);
  }
  for (const bool on_host : {true, false}) {
    auto engram = module({.read_only_table = true, .table_on_host = on_host});
    engram->to(at::kMeta);
    CHECK(engram->weights().table.is_cpu() == on_host);
  }
}

TEST_CASE_METHOD(DeepSeek, "an untrained Engram adds exactly zero, and gradient descent moves it toward a target") {
  weights = tg::untrained_engram_weights(config, 1);
  auto engram = module();
  CHECK(engram->forward(hidden, ids).count_nonzero().item<std::int64_t>() == 0);
  const auto loss = [&] { return at::mse_loss(engram->forward(hidden, ids, lengths), output); };
  const auto first = loss().item<double>();
  for (int step = 0; step < 60; ++step) {
    engram->zero_grad();
    loss().backward();
    for (const auto& parameter : engram->parameters()) parameter.detach().sub_(parameter.grad());
  }
  CHECK(loss().item<double>() < first / 2);
}

TEST_CASE_METHOD(DeepSeek, "an Engram table's gradient is sparse, and equals the dense one") {
  const auto gradient = [&](bool sparse) {
    auto engram = module({.sparse_gradient = sparse});
    auto table = engram->train_table();
    table.mutable_grad().reset();
    engram->forward(hidden, ids).square().sum().backward();
    return table.grad();
  };
  const auto sparse = gradient(true);
  REQUIRE(sparse.is_sparse());
  CHECK(sparse.coalesce().indices()[0].equal(
      std::get<0>(at::unique_consecutive(std::get<0>(module()->addresses(ids).flatten().sort())))));
  CHECK(close(sparse.to_dense(), gradient(false)));
}

TEST_CASE_METHOD(DeepSeek, "Engram names what does not fit") {
  CHECK_FAILS(module()->forward(hidden, ids + 400), "outside Engram's id map of 400");
  CHECK_FAILS(module()->forward(hidden, ids, Ids{41, -1}), "do not add up");
  CHECK_FAILS(module()->forward(hidden, ids.view({2, 20})), "vector of 64-bit integers");
  CHECK_FAILS(tg::moth_engram_config({.orders = {}, .width = 8}, 0), "number of orders");
  CHECK_FAILS(tg::moth_engram_config({.rows_per_head = std::int64_t{1} << 60, .width = 8}, 0), "rows per head");
  config.conv_kernel = 0;
  CHECK_FAILS(module(), "no place for the tensor 'conv'");
  weights.key_bias.reset();
  CHECK_FAILS(module(), "needs the tensor 'key_bias'");
  weights.table = weights.table.narrow(0, 0, 500);
  CHECK_FAILS(module(), "'table' must be floats of shape [508, 4], but is Float [500, 4]");
  config.multipliers.pop_back();
  CHECK_FAILS(module(), "3 multipliers for each of 4 heads");
}

TEST_CASE("compressed ids equal DeepSeek's") {
  CHECK(tg::compress_ids(tokenizer_with({})) == ids_of(DeepSeek::expected("compressed_ids")));
}

TEST_CASE(
    "after an edit, old tokens keep their compressed ids, and new ones join their normal form or take a fresh id") {
  const auto before = tokenizer_with({});
  const auto after = tokenizer_with({"ĠĠÃīĊ", "Zebra", "ĠzebrA"});  // "  É\n" first.
  auto old_map = tg::compress_ids(before);
  for (auto& id : old_map) id = 1000 - id;  // A stored map need not be one that we would compute.
  Ids kept(404, -1);
  std::iota(kept.begin(), kept.begin() + 400, 0);
  auto expected = old_map;
  expected.insert(expected.end(), {old_map[*before.id_of("e")], 1001, 1001, 1002});
  CHECK(tg::extend_compressed_ids(old_map, kept, &before, &after) == expected);

  CHECK(tg::extend_compressed_ids(Ids{5, 9, 2}, Ids{2, -1, 0, -1}, nullptr, nullptr) == Ids{2, 10, 5, 11});
  CHECK_FAILS(tg::extend_compressed_ids(Ids{5}, Ids{1}, nullptr, nullptr), "has 1 entries");
  CHECK_FAILS(tg::extend_compressed_ids(Ids{-5}, Ids{0}, nullptr, nullptr), "the id -5");
}
