#include "tokengraft/core/decoder.h"

#include <cmath>
#include <list>
#include <random>

#include <ATen/ATen.h>
#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/core/sampling.h"

#include "support/assertions.h"
#include "support/random_model.h"

namespace tokengraft {
namespace {

using namespace testing;

TEST_CASE("a cached pass in parts of any size equals the whole pass in f64", "[kernels]") {
  const auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kLfm2, kQwen35, kGptOss));
  const auto ids = some_ids(340);
  const auto whole = random_model(config, at::kDouble)->forward(PackedTokens::of(ids));
  const auto model = random_model(config, at::kFloat, GENERATE(Ops::tuned, Ops::reference));
  KvCache cache;
  std::int64_t first = 0;
  for (const std::int64_t count : {1, 2, 1, 1, 1, 7, 1, 3, 60, 1, 260, 1, 1}) {
    const auto part = model->forward(PackedTokens::of(std::span(ids).subspan(first, count), first), &cache);
    CHECK(error(part, whole.narrow(0, first, count)) < 1e-4);
    first += count;
  }
}

TEST_CASE("moth's cache is one growing pair a group and one ring a layer") {
  KvCache cache;
  (void)random_model(config_of(kMoth))->forward(PackedTokens::of(some_ids(30)), &cache);
  constexpr int kTokenBytes = 2 * 2 * 6 * 4;
  CHECK(cache.bytes() == (2 * 30 + 4 * 4) * kTokenBytes);
}

TEST_CASE("packed documents do not see each other") {
  const auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kLfm2, kQwen35, kGptOss));
  const auto model = random_model(config, at::kFloat, GENERATE(Ops::tuned, Ops::reference));
  using Documents = std::vector<std::vector<std::int64_t>>;
  for (const auto& documents : {Documents{some_ids(9), some_ids(1), some_ids(300), some_ids(12), some_ids(270)},
                                Documents{{1, 2, 3}, {6, 5, 4}}}) {
    std::vector<at::Tensor> alone;
    for (const auto& ids : documents) alone.push_back(model->forward(PackedTokens::of(ids)));
    CHECK(error(model->forward(PackedTokens::pack(documents)), at::cat(alone)) < 1e-4);
  }
}

TEST_CASE("in bf16, with the products fixed, a document has the same bits packed as alone", "[kernels]") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kGemma2)), at::kBFloat16);
  const detail::ProductChoice choice(model->precision(), detail::Products::as_for_many);
  const std::vector documents{some_ids(2), some_ids(300), some_ids(5), some_ids(31), some_ids(130)};
  std::vector<at::Tensor> alone;
  for (const auto& ids : documents) alone.push_back(model->forward(PackedTokens::of(ids)));
  CHECK(model->forward(PackedTokens::pack(documents)).equal(at::cat(alone)));

  // Rounding to bf16 hides most last bits of so small a model. A product in f32 shows them.
  const FrozenLinear linear({{.weight = at::randn({70, 700})}}, Ops::tuned);
  const auto x = at::randn({100, 700});
  for (const std::int64_t count : {1, 2, 33})
    CHECK(linear.forward(x.narrow(0, 0, count)).equal(linear.forward(x).narrow(0, 0, count)));
}

TEST_CASE("ranges of layers add up to the whole, and never split layers that share keys") {
  const auto model = random_model(config_of(kMoth));
  const auto tokens = PackedTokens::of(some_ids(11));
  const auto lower = model->run_layers(model->embed(tokens), tokens, {0, 2});
  CHECK(at::equal(model->final_norm(model->run_layers(lower, tokens, {2, 4})), model->forward(tokens)));
  CHECK_FAILS(model->run_layers(lower, tokens, {1, 4}), "reads the keys of layer 0");
  CHECK_FAILS(model->run_layers(lower, tokens, {2, 5}), "not a range");
  CHECK_FAILS(model->run_layers(lower, PackedTokens::of(some_ids(3)), {2, 4}), "hidden state must be");
}

TEST_CASE("gradients reach every seam through frozen weights, and equal finite differences", "[kernels]") {
  const auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth));
  const auto tokens = PackedTokens::pack({some_ids(9), some_ids(6)});
  const auto ops = GENERATE(Ops::tuned, Ops::reference);
  const auto loss_at = [&](const at::Tensor& knobs) {
    const auto model = random_model(config, knobs.scalar_type(), ops);
    const auto scaled = [&](std::int64_t knob) {
      return LinearHook{
          [&, knob](const auto& base, const auto& x, const auto&) { return base.forward(x.values) * knobs[knob]; }};
    };
    const auto hooks = std::make_shared<Hooks>(Hooks{model.get()});
    hooks->tables[&model->input_table()] = [&](const auto& base, const auto& ids) {
      return base.forward(ids) * knobs[0];
    };
    hooks->linears = {{model->linears(1)[0], scaled(1)}, {&model->head(), scaled(3)}};
    model->additions(2)["x"] = [&](const auto& hidden, const auto&, auto*) { return hidden.sin() * knobs[2]; };
    return model->logits(model->forward(tokens, {hooks}), {hooks}).logsumexp(1).sum();
  };

  const auto knobs = at::ones({4}).set_requires_grad(true);
  loss_at(knobs).backward();
  std::vector<at::Tensor> slopes;
  for (const auto& step : (at::eye(4, at::kDouble) * 1e-6).unbind()) {
    slopes.push_back((loss_at(1 + step) - loss_at(1 - step)) / 2e-6);
    CHECK(slopes.back().item<double>() != 0);
  }
  CHECK(error(knobs.grad(), at::stack(slopes)) < 1e-3);
}

TEST_CASE("adjacent-pair RoPE is half-split RoPE on reordered queries and keys") {
  auto config = config_of(kLlama);
  const auto halves = random_model(config);
  for (auto& layer : config.layers) layer.attention().rope->layout = RopeLayout::pairs;
  const auto pairs = random_model(config);
  const auto tokens = PackedTokens::of(some_ids(12));
  REQUIRE(error(pairs->forward(tokens), halves->forward(tokens)) > 1e-3);
  for (std::int64_t layer = 0; layer < config.layer_count(); ++layer) {
    for (const int projection : {0, 1}) {
      const auto weight = pairs->linears(layer)[0]->projections()[projection].weight.matrix();
      weight.copy_(weight.view({-1, 2, config.layers[0].attention().head_dim / 2, config.hidden_size})
                       .transpose(1, 2)
                       .reshape(weight.sizes()));
    }
  }
  CHECK(error(pairs->forward(tokens), halves->forward(tokens)) < 1e-4);
}

TEST_CASE("products with frozen weights equal LibTorch's, in any shape, dtype and layout", "[kernels]") {
  at::manual_seed(0);
  const std::int64_t tokens = GENERATE(1, 7, 9, 31, 50, 70, 515);
  const std::int64_t width = GENERATE(5, 48, 1203);
  const auto rows = at::randn({133, width}).to(at::kBFloat16);
  const auto columns = at::randn({width, 35}).t();
  const auto bias = at::randn({133});
  const auto x = at::randn({tokens, width + 1}).narrow(1, 1, width);
  for (const auto& second : {columns, columns.contiguous(), columns.to(at::kBFloat16), columns.to(at::kHalf)}) {
    const FrozenLinear linear({{.weight = rows, .bias = bias}, {.weight = second}});
    const auto stacked = at::cat({rows.to(at::kDouble), second.to(at::kDouble)});
    const auto right = x.to(at::kDouble).mm(stacked.t()) + at::cat({bias, at::zeros({35})});
    CHECK(error(linear.forward(x.contiguous()), right) < 1e-5);
    CHECK(error(linear.forward(x), right) < 1e-5);
    CHECK(error(linear.input_gradient(right.to(at::kFloat)), right.mm(stacked)) < 1e-5);
  }
}

TEST_CASE("thin products equal LibTorch's in any layout, and write only their own columns", "[kernels]") {
  std::mt19937 random(0);
  const auto size = [&](std::int64_t most) { return std::int64_t{1} + static_cast<std::int64_t>(random() % most); };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return size(2) == 1 ? at::randn({rows, columns + 3}).narrow(1, 2, columns) : at::randn({columns, rows}).t();
  };
  at::manual_seed(0);
  for (int round = 0; round < 200; ++round) {
    const auto a = matrix(size(40), size(round % 10 == 0 ? 1300 : 40));
    const auto b = matrix(a.size(1), size(300));
    const auto right = a.to(at::kDouble).mm(b.to(at::kDouble));
    const auto frame = at::ones({a.size(0) + 1, b.size(1) + 1});
    const auto output = frame.slice(0, 0, -1).slice(1, 0, -1);
    detail::add_matmul(output, a, b);
    CHECK(error(output, right + 1) < 1e-5);
    detail::matmul_into(output.fill_(NAN), a, b);
    CHECK(error(output, right) < 1e-5);
    CHECK(at::cat({frame[-1], frame.select(1, -1)}).eq(1).all().item<bool>());
  }
}

TEST_CASE("generation equals greedy choice from uncached passes, and stops at the context's end") {
  auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth));
  config.context = 20;
  const auto model = random_model(config);
  auto ids = some_ids(7);
  const auto made = generate(*model, ids, {.sampling = {.temperature = 0}});
  CHECK(made.stop == StopReason::context);
  for (const auto id : made.ids) {
    CHECK(id == model->logits(model->forward(PackedTokens::of(ids)))[-1].argmax().item<std::int64_t>());
    ids.push_back(id);
  }
  CHECK(ids.size() == 20);
  CHECK_FAILS(generate(*model, ids), "leaves no room");
}

TEST_CASE("draws follow the temperature, top-k and top-p") {
  const auto logits = at::tensor({0.1F, 0.4F, 0.0F, 0.2F, 0.3F}).log();
  const auto follows = [&](const SamplingOptions& options, const std::vector<float>& weights) {
    Sampler sampler(options);
    std::vector<float> counts(5);
    for (int i = 0; i < 3000; ++i) ++counts[sampler.draw(logits)];
    const auto expected = at::tensor(weights) / at::tensor(weights).sum();
    return at::equal(at::tensor(counts) > 0, expected > 0) &&
           at::allclose(at::tensor(counts) / 3000, expected, 0, 0.03);
  };
  CHECK(follows({.temperature = 1}, {1, 4, 0, 2, 3}));
  CHECK(follows({.temperature = 0.5}, {1, 16, 0, 4, 9}));
  CHECK(follows({.temperature = 1, .top_k = 2}, {0, 4, 0, 0, 3}));
  CHECK(follows({.temperature = 1, .top_p = 0.75}, {0, 4, 0, 2, 3}));
  CHECK(follows({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4, 0, 0, 3}));
  CHECK_FAILS(Sampler({}).draw(logits * 0), "not finite");
  CHECK_FAILS(Sampler({.top_p = 0}), "top-p");
}

TEST_CASE("the plain sampler, which a GPU runs, draws the ids that the CPU's does") {
  at::manual_seed(0);
  auto options = GENERATE(SamplingOptions{}, SamplingOptions{.temperature = 0}, SamplingOptions{.top_k = 5},
                          SamplingOptions{.top_p = 0.6}, SamplingOptions{.top_k = 9, .top_p = 0.8});
  options.barred_ids = {0, 17, 39};
  const auto logits = at::randn({200, 40}).mul(2).round();  // With many ties.
  const auto drawn = [&](Ops ops) {
    std::list<Sampler> samplers;
    std::vector<Sampler*> each;
    for (options.seed = 0; options.seed < 200; ++options.seed) each.push_back(&samplers.emplace_back(options));
    return Sampler::draw_each(each, logits, ops);
  };
  CHECK(drawn(Ops::reference) == drawn(Ops::tuned));
  logits[3][8] = GENERATE(NAN, INFINITY);
  CHECK_FAILS(drawn(Ops::reference), "not finite");
}

TEST_CASE("a config option that we lack, or a value that makes no sense, is refused by name") {
  const auto read_with = [](const char* base, const char* changes) {
    auto json = parse_config(base, "config");
    json.update(parse_config(changes, "changes"));
    return read_decoder_config(json);
  };
  CHECK_FAILS(read_with(kLlama, R"({"rope_scaling": {"type": "axial"}})"), "rope_scaling.type is 'axial'");
  CHECK_FAILS(read_with(kLlama, R"({"partial_rotary_factor": 0.5})"), "partial_rotary_factor");
  CHECK_FAILS(read_with(kLlama, R"({"hidden_act": "mish"})"), "Supported: gelu");
  CHECK_FAILS(read_with(kLlama, R"({"quantization_config": {"bits": 4}})"), "quantization_config");
  CHECK_FAILS(read_with(kLlama, R"({"hidden_size": "21"})"), "whole number");
  CHECK_FAILS(read_with(kLlama, R"({"num_key_value_heads": 3})"), "do not divide");
  CHECK_FAILS(read_with(kGemma, R"({"attn_logit_softcapping": 50})"), "attn_logit_softcapping");
  CHECK_FAILS(read_with(kGemma, R"({"use_bidirectional_attention": true, "is_causal": false})"), "is_causal");
  CHECK_FAILS(read_with(kGemma, R"({"layer_types": ["full_attention"]})"), "a list of 4 types");
  CHECK_FAILS(read_with(kGpt2, R"({"add_cross_attention": true})"), "add_cross_attention");
  CHECK_FAILS(read_with(kMoth, R"({"engram_layers": [4]})"), "from 0 to 3");
}

}  // namespace
}  // namespace tokengraft
