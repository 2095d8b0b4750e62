#include "tokengraft/train/trainer.h"

#include <c10/core/CPUAllocator.h>

#include "support/assertions.h"
#include "support/random_adapter.h"

namespace tokengraft {
namespace {

using namespace testing;

/// Item i is a document of `first` + i tokens.
BatchSource documents_from(std::int64_t first, std::int64_t count) {
  return {count, [first](std::span<const std::int64_t> items) {
            std::vector<std::vector<std::int64_t>> documents;
            for (const auto item : items) documents.push_back(some_ids(first + item));
            return Batch::of(PackedTokens::pack(documents));
          }};
}

/// Counts documents, where the other terms count labels.
LossTerm size_term() {
  return {"size", [](const Pass& pass) { return pass.hidden().square().sum(); }, 0.01,
          [](const Batch& batch) { return static_cast<double>(batch.items.size()); }};
}

std::shared_ptr<Adapter> adapter_in_f64() {
  return moved_adapter(random_model(config_of(kLlama), at::kDouble), rows_and_lora());
}

at::Tensor flat_weights(const Adapter& adapter) {
  std::vector<at::Tensor> weights;
  for (const auto& each : adapter.parameters()) weights.push_back(each.detach().flatten());
  return at::cat(weights);
}

TEST_CASE("a step's gradient is that of the weighted means of its terms, however it is split into passes") {
  const auto data = documents_from(4, 6);
  const auto adapter = adapter_in_f64();
  const Pass all(adapter->model(), data.batch(std::vector<std::int64_t>{0, 1, 2, 3, 4, 5}));
  const auto kl = kl_divergence(all, all.without_adapter());
  const auto value = 2 * cross_entropy(all) + 0.5 * kl + 0.01 * all.hidden().square().sum() / 6;
  const auto right = gradient_of(*adapter, value);

  for (const std::int64_t passes : {1, 3}) {
    const auto own = adapter_in_f64();
    own->detach();
    Trainer trainer(own, data,
                    {.steps = 1,
                     .batch_size = 6 / passes,
                     .grad_accum = passes,
                     .max_gradient_norm = 0,
                     .checkpoint_activations = passes > 1},
                    {cross_entropy_term(2), kl_term(0.5), size_term()});
    const auto report = trainer.step();
    std::vector<at::Tensor> gradients;
    for (const auto& each : own->parameters()) gradients.push_back(each.grad().flatten());
    CHECK(error(at::cat(gradients), right) < 1e-9);
    CHECK(std::abs(report.loss - value.item<double>()) < 1e-9);
    CHECK(std::abs(report.terms.at("kl") - kl.item<double>()) < 1e-9);
  }
}

TEST_CASE("objectives get their shares of the items, and a mixed run resumes to the same bits") {
  std::map<std::string, std::multiset<std::int64_t>> seen;
  const auto noting = [&](LossTerm term) {
    term.sum = [&seen, term](const Pass& pass) {
      seen[term.name].insert(pass.batch().items.begin(), pass.batch().items.end());
      return term.sum(pass);
    };
    return std::vector{term};
  };
  const auto trainer_of = [&](const std::shared_ptr<Adapter>& adapter, double share) {
    return Trainer(
        adapter,
        {{documents_from(4, 9), noting(cross_entropy_term()), 3}, {documents_from(20, 2), noting(kl_term()), share}},
        {.epochs = 2, .batch_size = 3});
  };
  const auto whole = adapter_in_f64();
  for (auto trainer = trainer_of(whole, 1); !trainer.done();) trainer.step();
  CHECK(seen["cross_entropy"].size() == 18);
  CHECK(seen["cross_entropy"].count(8) == 2);
  CHECK(seen["kl"] == std::multiset<std::int64_t>{0, 0, 0, 1, 1, 1});

  auto first = trainer_of(adapter_in_f64(), 1);
  for (int step = 0; step < 3; ++step) first.step();
  CHECK_FAILS(trainer_of(adapter_in_f64(), 2).restore(first.state()), "objectives");
  const auto resumed = adapter_in_f64();
  auto second = trainer_of(resumed, 1);
  second.restore(first.state());
  while (!second.done()) second.step();
  CHECK(flat_weights(*resumed).equal(flat_weights(*whole)));
}

TEST_CASE("terms and sources that make no sense are refused before any weight changes") {
  const auto adapter = adapter_in_f64();
  const auto before = flat_weights(*adapter);
  const auto step = [&](const BatchSource& data, std::vector<LossTerm> terms) {
    Trainer(adapter, data, {}, std::move(terms)).step();
  };
  const auto data = documents_from(4, 6);
  CHECK_FAILS(step({}, {kl_term()}), "a size above 0");
  CHECK_FAILS(step(data, {}), "needs a loss term");
  CHECK_FAILS(step(data, {kl_term(), kl_term()}), "Two loss terms are named 'kl'");
  CHECK_FAILS(step(data, {{"each", [](const Pass& pass) { return pass.hidden(); }}}), "must give a scalar");
  CHECK_FAILS(step(data, {{"fixed", [](const Pass&) { return at::ones({}); }}}), "No loss term depends");
  CHECK_FAILS(step(documents_from(1, 1), {cross_entropy_term()}), "no batch has a label");
  CHECK(flat_weights(*adapter).equal(before));
}

TEST_CASE("training leaves LibTorch's allocator alone") {
  const auto* before = c10::GetCPUAllocator();
  Trainer trainer(adapter_in_f64(), documents_from(4, 6));
  trainer.step();
  CHECK(c10::GetCPUAllocator() == before);
}

}  // namespace

}  // namespace tokengraft
