#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/llopa.h"
#include "tokengraft/train/adapter.h"
#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/loss.h"

#include "support/assertions.h"
#include "support/random_model.h"

namespace tokengraft {
namespace {

using namespace testing;

/// b: BOS, s: system, p: prompt, A: the start of an assistant's turn, a: the rest of it.
std::vector<TokenPart> parts_of(std::string_view letters) {
  std::vector<TokenPart> parts;
  for (const char letter : letters) parts.push_back(static_cast<TokenPart>(std::string_view("pbsAa").find(letter)));
  return parts;
}

PackedTokens with_parts(const std::vector<std::int64_t>& ids, std::vector<TokenPart> parts) {
  auto tokens = PackedTokens::of(ids);
  tokens.parts = std::move(parts);
  return tokens;
}

constexpr std::string_view kChat = "bssppppAaaapppAaaaaaa";

Batch chats() {
  auto batch = Batch::of(PackedTokens::pack({some_ids(std::ssize(kChat)), some_ids(5)}));
  batch.tokens.parts = parts_of(concat(kChat, "pAaaa"));
  for (std::int64_t i = 0; i < batch.tokens.size(); ++i) {
    if (!is_in_turn(batch.tokens.parts[i])) batch.labels[i] = kNoLabel;
  }
  return batch;
}

std::vector<at::Tensor> specials_for(const Decoder& model, std::int64_t count) {
  return at::randn({model.config().layer_count(), count, model.config().hidden_size}, at::detail::createCPUGenerator(3))
      .unbind();
}

std::map<std::int64_t, Engram> engrams_at(const Decoder& model, std::vector<std::int64_t> layers) {
  return make_engrams({}, model, {.layers = std::move(layers), .heads = 2, .rows = 30});
}

/// Engram on both sides of the split, specials and LoRA, all moved from where they start.
std::shared_ptr<Adapter> everything(const std::shared_ptr<Decoder>& model, SystemPrefill mode, std::int64_t slots) {
  auto adapter = attach(
      model, {.lora = Lora{.rank = 2},
              .engrams = engrams_at(*model, {1, 3}),
              .llopa = LlopaOptions{2, mode, slots > 0 ? specials_for(*model, slots) : std::vector<at::Tensor>()}});
  auto generator = at::detail::createCPUGenerator(2);
  for (const auto& each : adapter->parameters()) each.detach().add_(at::randn(each.sizes(), generator) * 0.1);
  return adapter;
}

at::Tensor gradients_of(const Adapter& adapter, const at::Tensor& value) {
  for (const auto& each : adapter.parameters()) each.mutable_grad().reset();
  value.backward();
  std::vector<at::Tensor> all;
  for (const auto& each : adapter.parameters()) all.push_back(each.grad().to_dense().flatten());
  return at::cat(all);
}

TEST_CASE("tokens are marked as prefix, prompt and assistants' turns") {
  const auto ids = some_ids(12);
  const std::vector<ChatTurn> chat = {{"system", {1, 3}},
                                      {"user", {3, 5}},
                                      {"assistant", {5, 9}, {7, 8}},
                                      {"user", {9, 10}},
                                      {"assistant", {10, 12}, {12, 12}}};
  CHECK((mark_parts(ids, chat, ids[0]) == parts_of("bssppAaaapAa")));
  CHECK((mark_parts(ids, chat, std::nullopt) == parts_of("sssppAaaapAa")));
  CHECK((mark_parts(ids, {{"user", {1, 8}}, {"assistant", {8, 12}, {8, 12}}}, ids[0]) == parts_of("bppppppAaaaa")));
  CHECK(mark_parts(ids, {{"user", {0, 12}}}, ids[0]).empty());
}

TEST_CASE("an untrained Engram adapter changes no bit of the logits") {
  const auto model =
      random_model(config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth)), GENERATE(at::kFloat, at::kBFloat16));
  const at::NoGradGuard no_grad;
  const auto tokens = chats().tokens;
  const auto before = model->logits(model->forward(tokens));
  const auto adapter = attach(model, {.engrams = engrams_at(*model, {0, 2})});
  CHECK(model->logits(model->forward(tokens)).equal(before));
  adapter->engrams().at(2)->weights().value.fill_(0.1);
  CHECK_FALSE(model->logits(model->forward(tokens)).equal(before));
  adapter->detach();
  CHECK(model->logits(model->forward(tokens)).equal(before));
}

TEST_CASE("LLoPA with all layers lower and no specials changes no bit of the assistant's logits") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth)));
  const auto batch = chats();
  const auto rows = batch.labels.ne(kNoLabel);
  const auto logits = [&] { return model->logits(model->forward(batch.tokens)).index({rows}); };
  const auto before = model->logits(model->forward(batch.tokens)).index({rows});
  install_llopa(*model, std::make_shared<Llopa>(*model, LlopaOptions{.lower_k = 4}));
  CHECK(logits().equal(before));
  install_llopa(*model, std::make_shared<Llopa>(*model, LlopaOptions{.lower_k = 2}));
  CHECK_FALSE(logits().allclose(before));
}

TEST_CASE("cached decoding equals the full LLoPA pass, with Engram and specials") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth)), at::kDouble);
  const auto mode = GENERATE(SystemPrefill::full, SystemPrefill::no_system, SystemPrefill::no_bos_system);
  const auto adapter = everything(model, mode, GENERATE(0, 3, 20));
  const at::NoGradGuard no_grad;
  const auto ids = some_ids(std::ssize(kChat));
  const auto full = model->forward(with_parts(ids, parts_of(kChat)));

  constexpr std::int64_t kPrompt = 16;
  KvCache cache;
  const auto first = llopa_prefill(*model, parts_of(kChat.substr(0, kPrompt)))(std::span(ids).first(kPrompt), cache);
  CHECK(first[0].allclose(full[kPrompt - 1], 1e-8, 1e-9));
  const auto prefix = mode == SystemPrefill::full ? 3 : mode == SystemPrefill::no_system ? 1 : 0;
  if (const auto& attention = model->config().layers[3].attention(); attention.window == 0) {
    const auto tokens_in = [&](std::int64_t layer) {
      return cache.layers[layer].mixer->bytes() / (2 * attention.kv_heads * attention.head_dim * 8);
    };
    CHECK(tokens_in(1) == kPrompt + adapter->llopa()->slot_count());
    CHECK(tokens_in(3) == prefix + adapter->llopa()->slot_count() + 2);
  }

  for (auto i = kPrompt; i < std::ssize(ids); ++i)
    CHECK(model->forward(PackedTokens::of(std::span(ids).subspan(i, 1), i), &cache)[0].allclose(full[i], 1e-8, 1e-9));
}

TEST_CASE("a prompt that is read in several chunks gives the full LLoPA pass") {
  auto config = config_of(kGemma);
  config.context = 5000;
  const auto model = random_model(config, at::kDouble);
  const auto adapter = everything(model, SystemPrefill::full, 4);
  const at::NoGradGuard no_grad;
  const auto parts = parts_of("bs" + std::string(4092, 'p') + "Aaa");  // The slots straddle two chunks.
  const auto ids = some_ids(std::ssize(parts));
  KvCache cache;
  const auto full = model->forward(with_parts(ids, parts));
  CHECK(llopa_prefill(*model, parts)(ids, cache)[0].allclose(full[-1], 1e-8, 1e-9));
}

TEST_CASE("activation checkpoints give LLoPA and Engram the same gradients") {
  const auto model = random_model(config_of(GENERATE(kLlama, kMoth)), at::kDouble);
  const auto adapter = everything(model, SystemPrefill::full, 2);
  const auto plain = gradients_of(*adapter, loss(model, chats()));
  CHECK(gradients_of(*adapter, loss(model, chats(), {.checkpoint_activations = true})).allclose(plain, 1e-9, 1e-12));
}

TEST_CASE("backward stops at the lowest layer that trains") {
  const auto model = random_model(config_of(kLlama));
  const auto adapter = attach(model, {.engrams = engrams_at(*model, {2})});
  std::map<std::int64_t, int> recorded;
  std::map<std::int64_t, int> runs;
  for (std::int64_t layer = 0; layer < 4; ++layer) {
    model->additions(layer)["a probe"] = [&, layer](const at::Tensor& hidden, const PackedTokens&, std::any*) {
      recorded[layer] += hidden.requires_grad() ? 1 : 0;
      ++runs[layer];
      return at::zeros_like(hidden);
    };
  }
  const bool checkpoint = GENERATE(false, true);
  loss(model, chats(), {.checkpoint_activations = checkpoint}).backward();
  CHECK(runs[1] == 1);
  CHECK(recorded[2] == 0);
  CHECK(recorded[3] > 0);
  CHECK(adapter->engrams().at(2)->weights().table.grad().defined());
}

TEST_CASE("Engram and specials that do not fit are refused, and the model stays as it was") {
  const auto model = random_model(config_of(kMoth));
  const auto other = random_model(config_of(kLlama));
  const auto before = loss(model, chats());
  const auto with = [&](std::map<std::int64_t, Engram> engrams, const LlopaOptions& llopa) {
    return attach(model, {.lora = Lora{}, .engrams = std::move(engrams), .llopa = llopa});
  };
  const auto good = engrams_at(*model, {1});
  good.at(1)->weights().value.detach().fill_(1);
  auto too_few = specials_for(*model, 2);
  too_few.pop_back();
  CHECK_FAILS(with(good, {.lower_k = 5}), "from 0 to the model's 4 layers");
  CHECK_FAILS(with(good, {.lower_k = 3}), "reads the keys of layer 2");
  CHECK_FAILS(with(good, {.specials = too_few}), "for 3 layers, but the model has 4");
  CHECK_FAILS(with(good, {.specials = specials_for(*other, 2)}), "width 21, but the model has 16");
  CHECK_FAILS(with(engrams_at(*other, {1}), {.lower_k = 2}), "width 21, but the model has 16");
  CHECK_FAILS(with({{4, good.at(1)}}, {.lower_k = 2}), "the model has 4 layers");
  CHECK_FAILS(engrams_at(*model, {1, 1}), "twice");
  CHECK_FAILS(make_engrams({}, *model, {.layers = {1}, .rows = 4'000'000'000, .head_width = 4096}), "`engram.rows`");
  CHECK(loss(model, chats()).equal(before));

  const auto adapter = with(good, {.lower_k = 2});
  CHECK_FAILS(loss(model, Batch::of(PackedTokens::of(some_ids(4)))), "a prompt and an answer");
  CHECK_FAILS(generate(*model, some_ids(4)), "the tokens' parts");
  adapter->detach();
  CHECK(loss(model, chats()).equal(before));
}

}  // namespace
}  // namespace tokengraft
