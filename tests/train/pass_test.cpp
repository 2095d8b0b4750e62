#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/generation.h"
#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/loss.h"

#include "support/assertions.h"
#include "support/random_adapter.h"

namespace tokengraft {
namespace {

using namespace testing;

/// KL(teacher || student) at the labels, over all the logits at once.
at::Tensor plain_kl(const Pass& student, const Pass& teacher, const KlOptions& options = {}) {
  const auto scores = [&](const Pass& pass) {
    return pass.logits().index_select(0, pass.labelled_places()) / options.temperature;
  };
  const auto wanted =
      scores(teacher).detach().index_fill(1, at::tensor(options.unknown_ids, at::kLong), -INFINITY).softmax(1);
  return at::kl_div(scores(student).log_softmax(1), wanted, at::Reduction::Sum) * options.temperature *
         options.temperature;
}

TEST_CASE("a pass goes through the adapter that it names, the attached one, or none") {
  const auto model = random_model(config_of(GENERATE(kLlama, kMoth)));
  const auto logits = [&](const AdapterChoice& adapter) { return Pass(model, some_batch(), {adapter}).logits(); };
  const auto base = logits({});
  const auto first =
      moved_adapter(model, {.rows = {9}, .engrams = make_engrams({}, *model, {.layers = {1}, .heads = 2, .rows = 30})});
  const auto with_first = logits({});
  first->detach();
  const auto second = moved_adapter(model, rows_and_lora());
  CHECK(logits(none).equal(base));
  CHECK(logits(first).equal(with_first));
  CHECK(logits({}).equal(logits(second)));
  CHECK(error(logits({}), base) > 1e-2);
  CHECK(error(with_first, base) > 1e-2);

  const auto greedy = [&](const AdapterChoice& adapter) {
    return generate(*model, some_ids(5), {.steps = 8, .sampling = {.temperature = 0}, .adapter = adapter}).ids;
  };
  const auto alone = greedy(none);
  CHECK(alone != greedy({}));
  second->detach();
  CHECK(alone == greedy({}));
  CHECK_FAILS(Pass(random_model(config_of(kLlama)), some_batch(), {second}), "another loaded model");
}

TEST_CASE("KL in chunks equals KL over all the logits, and so does its gradient") {
  auto config = config_of(kCapped);
  config.vocab_size = 140'000;
  const auto model = random_model(config, at::kDouble);
  const auto adapter = moved_adapter(model, rows_and_lora());
  const auto options = GENERATE(KlOptions{}, KlOptions{.temperature = 2, .unknown_ids = {3, 49}});
  const auto kl = [&](bool chunked) {
    const Pass student(model, some_batch({135}));
    const auto teacher = student.without_adapter();
    return chunked ? kl_divergence(student, teacher, Reduction::sum, options) : plain_kl(student, teacher, options);
  };
  const auto ours = kl(true);
  const auto right = kl(false);
  CHECK(error(ours, right) < 1e-9);
  CHECK(error(gradient_of(*adapter, ours), gradient_of(*adapter, right)) < 1e-9);
}

TEST_CASE("per-token losses are LibTorch's, and take a weight each in the backward pass") {
  auto config = config_of(kLlama);
  config.vocab_size = 140'000;
  const auto model = random_model(config);
  const auto adapter =
      moved_adapter(model, {.rows = {9, 3}, .lora = Lora{.rank = 2, .targets = {"lm_head", "q_proj"}}});
  const auto batch = some_batch({135, 4});
  const auto ours = cross_entropy({model, batch}, Reduction::per_token);
  const auto right = at::cross_entropy_loss(Pass(model, batch).logits(), batch.labels, {}, at::Reduction::None);
  const auto weights = at::linspace(-1, 2, 139);
  CHECK(error(ours, right) < 1e-5);
  CHECK(error(gradient_of(*adapter, ours.dot(weights)), gradient_of(*adapter, right.dot(weights))) < 1e-4);
}

TEST_CASE("with a teacher pass, activation checkpointing changes no gradient, whatever is attached meanwhile") {
  const auto model = random_model(config_of(GENERATE(kLlama, kMoth)), at::kFloat, GENERATE(Ops::tuned, Ops::reference));
  const auto adapter = moved_adapter(model, rows_and_lora(0.3));
  const auto gradient = [&](bool checkpoint) {
    adapter->attach();
    const Pass student(model, some_batch(), {.checkpoint_activations = checkpoint, .dropout_seed = 1});
    const Pass teacher(model, some_batch(), {.adapter = none, .checkpoint_activations = checkpoint});
    const auto value = cross_entropy(student) + 0.5 * kl_divergence(student, teacher);
    adapter->detach();
    return gradient_of(*adapter, value);
  };
  CHECK(error(gradient(true), gradient(false)) < 1e-5);
}

TEST_CASE("labels as transformers takes them are shifted within each document") {
  const auto batch = Batch::of(PackedTokens::pack({{5, 6, 7}, {8, 9}}), at::tensor({5, -100, 7, 8, 9}, at::kLong));
  CHECK(batch.labels.equal(at::tensor({-100, 7, -100, 9, -100}, at::kLong)));
}

TEST_CASE("what a loss could not get right is refused") {
  const auto model = random_model(config_of(kLlama));
  const Pass pass(model, some_batch());
  CHECK_FAILS(kl_divergence(pass, {model, some_batch({30})}), "cannot pair");
  CHECK_FAILS(kl_divergence(pass, pass, Reduction::sum, {.unknown_ids = {50}}), "from 0 to 49");

  const auto knob = at::ones({}).requires_grad_();
  const auto hooks = std::make_shared<Hooks>(Hooks{model.get()});
  auto& hook = hooks->linears[&model->head()];
  hook.forward = [&](const auto& base, const auto& x, const auto&) { return base.forward(x.values) * knob; };
  CHECK_FAILS(loss(model, some_batch(), {.adapter = hooks}), "lists no parameters");
  hook.parameters = {knob};
  loss(model, some_batch(), {.adapter = hooks}).backward();
  CHECK(knob.grad().item<double>() != 0);
}

}  // namespace

}  // namespace tokengraft
