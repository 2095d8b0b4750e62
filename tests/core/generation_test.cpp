#include "tokengraft/core/generation.h"

#include <string_view>

#include <ATen/ATen.h>
#include <catch2/generators/catch_generators.hpp>

#include "support/assertions.h"
#include "support/random_model.h"

namespace tokengraft {
namespace {

using namespace testing;

TEST_CASE("a prompt that goes on from the last text reads only what is new") {
  const std::string_view kind = GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma4, kLfm2, kQwen35, kGptOss);
  const auto model = random_model(config_of(kind.data()));
  std::int64_t read = 0;
  const auto counting = std::make_shared<Hooks>(Hooks{model.get()});
  counting->linears[model->linears(0).front()].forward = [&](const FrozenLinear& base, const LinearInput& input,
                                                             const PassOptions&) {
    read += input.values.size(0);
    return base.forward(input.values);
  };
  LastText last;
  const GenerateOptions afresh{.steps = 6, .sampling = {.temperature = 1}};
  auto going_on = afresh;
  going_on.adapter = counting;
  going_on.last_text = &last;
  auto ids = some_ids(9);
  const auto prompt_tokens_read = [&] {
    read = 0;
    const auto reply = generate(*model, ids, going_on).ids;
    CHECK(reply == generate(*model, ids, afresh).ids);
    ids.insert(ids.end(), reply.begin(), reply.end());
    return read - (afresh.steps - 1);
  };
  CHECK(prompt_tokens_read() == 9);
  ids.insert(ids.end(), {1, 2, 3});
  CHECK(prompt_tokens_read() == 4);

  // Only a cache with every token's keys can go back.
  ids.resize(12);
  ids[10] = (ids[10] + 1) % 47;
  CHECK(prompt_tokens_read() == (kind == kGpt2 || kind == kLlama ? 2 : 12));
}

TEST_CASE("a beam's score is that of one pass without a cache, with every kind of layer") {
  const auto config = config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kLfm2, kQwen35, kGptOss));
  const auto model = random_model(config, at::kFloat, GENERATE(Ops::tuned, Ops::reference));
  std::vector<Prompt> prompts{{some_ids(2)}, {some_ids(20)}, {some_ids(20)}};
  prompts.back().ids.insert(prompts.back().ids.end(), {4, 5});
  const GenerateOptions options{
      .steps = 8, .constraint = cycle_through({{10, 19}, {20, 29}}, 50, {}), .beams = BeamOptions{12, 0}};
  const auto made = generate_all(*model, prompts, options);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    REQUIRE(made[i].beams.size() == 12);
    for (const auto& beam : made[i].beams) {
      auto ids = prompts[i].ids;
      ids.insert(ids.end(), beam.ids.begin(), beam.ids.end());
      const auto logits = model->logits(model->forward(PackedTokens::of(ids)).slice(0, -1 - options.steps, -1));
      const auto whole = logits.log_softmax(1).gather(1, at::tensor(beam.ids).unsqueeze(1)).sum();
      CHECK(error(at::scalar_tensor(beam.score), whole) < 1e-4);
    }
  }
}

}  // namespace
}  // namespace tokengraft
