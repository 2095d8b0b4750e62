#include <ATen/record_function.h>
#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/generation.h"

#include "support/assertions.h"
#include "support/random_model.h"

// `Ops::reference` decodes a batch as a GPU does wherever FlashAttention does not apply.
namespace tokengraft {
namespace {

using namespace testing;

/// While it lives, counts this thread's calls of each operator.
class CallCounter {
 public:
  CallCounter() {
    counts().clear();
    handle_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback([](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
          ++counts()[call.name()];
          return nullptr;
        }));
  }
  CallCounter(const CallCounter&) = delete;
  CallCounter& operator=(const CallCounter&) = delete;
  ~CallCounter() { at::removeCallback(handle_); }

  static std::map<std::string, std::int64_t>& counts() {
    static std::map<std::string, std::int64_t> by_name;
    return by_name;
  }

  /// With a soft cap or sinks, attention is spelled out, and masks its scores once.
  static std::int64_t attentions(const DecoderConfig& config) {
    const auto& attention = config.layers.front().attention();
    return counts()[attention.score_cap > 0 || attention.sinks ? "aten::masked_fill"
                                                               : "aten::scaled_dot_product_attention"];
  }

 private:
  at::CallbackHandle handle_;
};

/// Texts that go on together, and each alone beside that.
class SideBySide {
 public:
  SideBySide(std::shared_ptr<Decoder> model, std::size_t texts)
      : model_(std::move(model)), together_(texts), alone_(texts), read_(texts) {}

  /// Gives each so many more tokens, and compares. Returns how many attention calls they took together.
  std::int64_t go_on(const std::vector<std::int64_t>& lengths) {
    std::vector<at::Tensor> ids;
    std::vector<at::Tensor> positions;
    std::vector<at::Tensor> right;
    std::vector<KvCache*> caches;
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      const auto text = some_ids(read_[i] + lengths[i]);
      const auto tokens = PackedTokens::of(std::span(text).last(lengths[i]), read_[i]);
      read_[i] += lengths[i];
      right.push_back(model_->forward(tokens, &alone_[i]));
      ids.push_back(tokens.ids);
      positions.push_back(tokens.positions);
      caches.push_back(&together_[i]);
    }
    const CallCounter counter;
    const auto hidden = model_->forward_each({at::cat(ids), at::cat(positions), lengths}, caches);
    CHECK(error(hidden, at::cat(right)) < 1e-11);
    return CallCounter::attentions(model_->config());
  }

 private:
  std::shared_ptr<Decoder> model_;
  std::vector<KvCache> together_;
  std::vector<KvCache> alone_;
  std::vector<std::int64_t> read_;
};

TEST_CASE("a batch takes one attention call a layer, and equals its texts one by one in f64") {
  auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kGptOss));
  SideBySide texts(random_model(config, at::kDouble, Ops::reference), 4);
  for (const auto& lengths : std::vector<std::vector<std::int64_t>>{
           {1, 9, 3, 20}, {1, 1, 1, 1}, {1, 1, 1, 1}, {2, 1, 7, 4}, {1, 1, 1, 1}, {1, 1, 1, 1}})
    CHECK(texts.go_on(lengths) == config.layer_count());
  // Keys and values enter the caches in one call a layer too.
  if (config.family == "llama") CHECK(CallCounter::counts()["aten::_foreach_copy_"] == config.layer_count());
}

TEST_CASE("a long prompt that joins a batch is not padded into it") {
  const auto config = config_of(kLlama);
  SideBySide texts(random_model(config, at::kDouble, Ops::reference), 5);
  CHECK(texts.go_on({2, 300, 1, 3, 1}) == 2 * config.layer_count());
  CHECK(texts.go_on({1, 1, 250, 1, 1}) == 2 * config.layer_count());
  CHECK(texts.go_on({1, 1, 1, 1, 1}) == config.layer_count());
}

TEST_CASE("a step of a search takes one attention call a layer, however many beams it has") {
  const auto config = config_of(GENERATE(kLlama, kGemma, kMoth, kGemma2));
  const auto model = random_model(config, at::kFloat, Ops::reference);
  const std::vector<Prompt> prompts{{some_ids(2)}, {some_ids(20)}};
  const auto calls_of = [&](std::int64_t steps) {
    const CallCounter counter;
    (void)generate_all(*model, prompts, {.steps = steps, .beams = BeamOptions{6, 0}});
    return CallCounter::attentions(config);
  };
  CHECK(calls_of(7) - calls_of(3) == 4 * config.layer_count());
}

}  // namespace
}  // namespace tokengraft
