#include "tokengraft/train/adapter.h"

#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/train/adapted_layers.h"
#include "tokengraft/train/loss.h"

#include "support/assertions.h"
#include "support/random_adapter.h"

namespace tokengraft {
namespace {

using namespace testing;

at::Tensor logits_of(const Decoder& model) { return model.logits(model.forward(PackedTokens::of(some_ids(9)))); }

TEST_CASE("every gradient of the loss equals its finite difference in f64") {
  const auto ops = GENERATE(Ops::tuned, Ops::reference);
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kCapped, kMoth)), at::kDouble, ops);
  const auto adapter = moved_adapter(model, rows_and_lora(GENERATE(0.0, 0.3)));
  const auto batch = some_batch();
  const auto value = [&] { return loss(model, batch, {.dropout_seed = 5}); };
  value().backward();
  auto generator = at::detail::createCPUGenerator(3);
  for (const auto& each : adapter->parameters()) {
    const auto step = at::randn(each.sizes(), generator, at::kDouble) * 1e-6;
    each.detach().add_(step);
    const auto above = value().item<double>();
    each.detach().sub_(2 * step);
    const auto below = value().item<double>();
    each.detach().add_(step);
    const auto predicted = 2 * (each.grad() * step).sum().item<double>();
    CHECK(std::abs(above - below - predicted) < 1e-5 * std::abs(predicted) + 1e-13);
  }
}

TEST_CASE("the f32 kernels give each parameter the gradient that passes that check in f64", "[kernels]") {
  auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kLfm2, kQwen35, kGptOss));
  for (auto& layer : config.layers) {
    if (layer.if_attention() != nullptr) layer.attention().window *= 15;  // Past one block of queries.
  }
  const auto [lengths, dropout] =
      GENERATE(table<std::vector<std::int64_t>, double>({{{9, 1, 12}, 0.0}, {{9, 1, 12}, 0.3}, {{170, 3, 67}, 0.0}}));
  std::vector<std::shared_ptr<Adapter>> adapters;
  const auto ops = GENERATE(Ops::tuned, Ops::reference);
  for (const auto dtype : {at::kFloat, at::kDouble}) {
    const auto model = random_model(config, dtype, dtype == at::kFloat ? ops : Ops::tuned);
    adapters.push_back(moved_adapter(model, rows_and_lora(dropout)));
    loss(model, some_batch(lengths), {.dropout_seed = 5}).backward();
  }
  const auto ours = adapters[0]->parameters();
  const auto right = adapters[1]->parameters();
  for (std::size_t i = 0; i < ours.size(); ++i) CHECK(error(ours[i].grad(), right[i].grad()) < 1e-4);
}

TEST_CASE("a retained graph gives the same gradient twice, and a freed one an error") {
  const auto model = random_model(config_of(kLlama));
  const auto adapter = moved_adapter(model, rows_and_lora());
  const auto value = model->forward(PackedTokens::of(some_ids(9))).sum();
  value.backward({}, /*retain_graph=*/true);
  const auto first = adapter->lora().front().a.grad().clone();
  adapter->zero_grad();
  value.backward();
  CHECK(adapter->lora().front().a.grad().equal(first));
  CHECK_THROWS(value.backward());
}

TEST_CASE("a model in bf16 trains f32 parameters, with nearly the gradients of f32") {
  const auto options = GENERATE(rows_and_lora(), dora_and_modules());
  std::vector<at::Tensor> gradients;
  for (const auto dtype : {at::kBFloat16, at::kFloat}) {
    const auto model = random_model(config_of(kLlama), dtype);
    const auto adapter = moved_adapter(model, options);
    gradients.push_back(gradient_of(*adapter, loss(model, some_batch())));
  }
  CHECK(gradients[0].scalar_type() == at::kFloat);
  CHECK(at::cosine_similarity(gradients[0], gradients[1], 0).item<double>() > 0.99);
}

TEST_CASE("the loss in chunks equals cross-entropy over all the logits") {
  auto config = config_of(kCapped);
  config.vocab_size = 140'000;
  config.tied_head = GENERATE(true, false);
  const auto model = random_model(config);
  const auto adapter =
      moved_adapter(model, {.rows = {9, 3}, .lora = Lora{.rank = 2, .targets = {"lm_head", "q_proj"}}});
  const auto batch = some_batch({135});
  const auto ours = loss(model, batch);
  const auto right = at::cross_entropy_loss(model->logits(model->forward(batch.tokens)), batch.labels);
  CHECK(error(ours, right) < 1e-5);
  CHECK(error(gradient_of(*adapter, ours), gradient_of(*adapter, right)) < 1e-4);
}

TEST_CASE("activation checkpointing changes no gradient, with dropout too") {
  const auto model = random_model(config_of(GENERATE(kLlama, kMoth)));
  auto options = rows_and_lora(0.3);
  if (GENERATE(true, false)) options.rows.clear();
  const auto adapter = moved_adapter(model, options);
  const auto gradient = [&](const PassOptions& how) { return gradient_of(*adapter, loss(model, some_batch(), how)); };
  const auto kept = gradient({.dropout_seed = 1});
  CHECK(error(gradient({.checkpoint_activations = true, .dropout_seed = 1}), kept) < 1e-4);
  CHECK(error(gradient({.dropout_seed = 2}), kept) > 1e-2);
}

TEST_CASE("dropout is off without gradients and in evaluation mode") {
  const auto plain = random_model(config_of(kLlama));
  moved_adapter(plain, rows_and_lora());
  const auto right = loss(plain, some_batch());
  const auto model = random_model(config_of(kLlama));
  const auto adapter = moved_adapter(model, rows_and_lora(0.5));
  CHECK(!loss(model, some_batch()).equal(loss(model, some_batch())));
  {
    const at::NoGradGuard no_grad;
    CHECK(error(loss(model, some_batch()), right) < 1e-5);
  }
  adapter->eval();
  CHECK(error(loss(model, some_batch()), right) < 1e-5);
}

TEST_CASE("a sum is the mean times the label count, and a batch without labels gives zero") {
  const auto model = random_model(config_of(kLlama));
  const auto adapter = moved_adapter(model, rows_and_lora());
  auto batch = some_batch();
  CHECK(batch.label_count() == 16);
  CHECK(error(loss(model, batch, {}, Reduction::sum), loss(model, batch) * 16) < 1e-6);
  batch.labels.fill_(kNoLabel);
  const auto nothing = loss(model, batch);
  CHECK(nothing.item<double>() == 0);
  nothing.backward();
  CHECK(adapter->lora().front().b.grad().count_nonzero().item<std::int64_t>() == 0);
  batch.labels[0] = 50;
  CHECK_FAILS(loss(model, batch), "Label 50 is out of range");
  batch.labels = batch.labels.slice(0, 1);
  CHECK_FAILS(loss(model, batch), "one entry for each token");
}

TEST_CASE("a new adapter changes no logit, and a detached one no longer does") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama)));
  const at::NoGradGuard no_grad;
  const auto before = logits_of(*model);
  const auto fresh = attach(model, rows_and_lora());
  CHECK(logits_of(*model).equal(before));
  CHECK_FAILS(attach(model, rows_and_lora()), "has an adapter already");
  fresh->detach();
  const auto moved = moved_adapter(model, rows_and_lora());
  fresh->detach();
  CHECK(!logits_of(*model).equal(before));
  moved->detach();
  CHECK(logits_of(*model).equal(before));
}

TEST_CASE("DoRA and whole modules change no logit until they train, and see every write to their tensors") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kGemma, kQwen35)));
  const at::NoGradGuard no_grad;
  const auto before = logits_of(*model);
  const auto adapter = attach(model, dora_and_modules());
  CHECK(error(logits_of(*model), before) < 1e-5);

  adapter->detach();
  const auto moved = moved_adapter(model, dora_and_modules());
  const auto wanted = logits_of(*model);
  moved->detach();
  adapter->attach();
  const auto ours = adapter->parameters();
  for (std::size_t i = 0; i < ours.size(); ++i) ours[i].variable_data().copy_(moved->parameters()[i]);
  CHECK(logits_of(*model).equal(wanted));
}

TEST_CASE("the longest name that fits gives a layer its rank and its alpha") {
  const auto model = random_model(config_of(kLlama));
  const Lora lora{.rank = 2,
                  .targets = {"q_proj", "v_proj"},
                  .ranks = {{"v_proj", 3}, {"1.self_attn.v_proj", 5}},
                  .alphas = {{"0.self_attn.q_proj", 1}}};
  const Adapter adapter(model, {.lora = lora});
  std::vector<std::pair<std::int64_t, double>> found;
  for (const auto& factors : adapter.lora()) found.emplace_back(factors.a.size(0), factors.scale);
  found.resize(4);
  CHECK(found == decltype(found){{2, 0.5}, {3, 2}, {2, 2}, {5, 2}});
  CHECK_FAILS(attach(model, {.lora = Lora{.ranks = {{"w_proj", 3}}}}), "'w_proj'");
  CHECK_FAILS(attach(model, {.lora = Lora{.ranks = {{"v_proj", 0}}}}), "rank");
}

TEST_CASE("options that make no sense are refused, and leave the model as it was") {
  const auto model = random_model(config_of(kLlama));
  CHECK_FAILS(attach(model, {}), "nothing to train");
  CHECK_FAILS(attach(model, {.rows = {50}}), "no row 50");
  CHECK_FAILS(attach(model, {.rows = {4, 4}}), "listed twice");
  CHECK_FAILS(attach(model, {.rows = {4}, .lora = Lora{.rank = 0}}), "rank");
  CHECK_FAILS(attach(model, {.lora = Lora{.alpha = -1}}), "alpha");
  CHECK_FAILS(attach(model, {.lora = Lora{.dropout = 1}}), "dropout");
  CHECK_FAILS(attach(model, {.lora = Lora{.targets = {"q_proj", "proj"}}}), "down_proj, embed_tokens, gate_proj");
  CHECK(attach(model, {.lora = Lora{.targets = {"1.self_attn.v_proj"}}})->parameters().size() == 2);
}

TEST_CASE("token rows train on a user's own table and head, and merge into them") {
  const bool tied = GENERATE(true, false);
  torch::nn::Embedding table(10, 4);
  torch::nn::Linear head(4, 10);
  if (tied) head->weight = table->weight;
  const auto before = table->weight.detach().clone();
  TokenRows rows(table, std::vector<std::int64_t>{7, 2}, head);
  CHECK(rows->parameters().size() == (tied ? 1 : 2));

  const auto ids = at::arange(10).view({2, 5});
  rows->logits(rows(ids)).square().sum().backward();
  for (const auto& each : rows->parameters()) each.detach().sub_(each.grad(), 0.01);
  CHECK(!table->weight.grad().defined());
  const auto trained = rows->logits(rows(ids));
  rows->merge();
  CHECK(error(head(table(ids)), trained) < 1e-5);
  CHECK(table->weight.ne(before).any(1).nonzero().flatten().equal(at::tensor({2, 7}, at::kLong)));
}

TEST_CASE("LoRA on a user's own layer is the layer plus the scaled product") {
  torch::nn::Linear base(6, 5);
  LoraLinear lora(base, Lora{.rank = 4, .alpha = 6, .rank_stabilized = true});
  const auto input = at::randn({2, 3, 6});
  CHECK(lora(input).equal(base(input)));
  lora->b.detach().normal_();
  CHECK(error(lora(input), at::linear(input, base->weight + 3 * lora->b.mm(lora->a), base->bias)) < 1e-5);
  CHECK(lora->parameters().size() == 2);
  CHECK(!base->weight.requires_grad());
}

}  // namespace
}  // namespace tokengraft
