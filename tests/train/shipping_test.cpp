#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/evaluate.h"
#include "tokengraft/train/merge.h"
#include "tokengraft/train/train.h"

#include "support/assertions.h"
#include "support/random_model.h"
#include "support/test_files.h"

namespace tokengraft {
namespace {

Checkpoint shipped_base() { return Checkpoint::open(testing::data_path("llopa/tied/model")); }

void nudge(const Adapter& adapter, double size) {
  auto generator = at::detail::createCPUGenerator(2);
  for (const auto& each : adapter.parameters()) each.detach().add_(at::randn(each.sizes(), generator) * size);
}

at::Tensor answer_logits(const Decoder& model) {
  auto tokens = PackedTokens::of(std::vector<std::int64_t>{1, 5, 7, 9, 5, 7});
  for (const int part : {1, 0, 0, 3, 4, 4}) tokens.parts.push_back(static_cast<TokenPart>(part));
  return model.logits(model.forward(tokens)).slice(0, 3).detach();
}

TEST_CASE("merged gives what merge writes, and load_model runs its Engram and LLoPA parts") {
  const testing::ScratchFolder scratch;
  const auto base = shipped_base();
  const auto model = load_model(base);
  const auto adapter = attach(model, {.lora = Lora{.rank = 2},
                                      .engrams = make_engrams(base, *model, {.layers = {1}, .heads = 2, .rows = 30}),
                                      .llopa = LlopaOptions{.lower_k = 1, .specials = draw_specials(base, 2)}});
  nudge(*adapter, 0.1);
  const auto files = AdapterFiles::of(*adapter, base);
  const testing::CapturedWarnings warnings;
  merge(base, files, scratch / "merged", {.dtype = DType::F32});
  for (const auto& result : {Checkpoint::open(scratch / "merged"), merged(base, files, {.dtype = DType::F32})}) {
    CHECK(at::allclose(answer_logits(*load_model(result)), answer_logits(*model), 1e-3, 1e-4));
    CHECK(at::allclose(answer_logits(*open_model(result).model), answer_logits(*model), 1e-3, 1e-4));
    CHECK_NOTHROW(attach(load_model(result), {.lora = Lora{}}));
  }
}

TEST_CASE("merged widens a model whose type would lose the fine-tune") {
  auto base = shipped_base();
  for (auto& item : base.tensors) item.second = item.second.to(DType::BF16);
  const auto adapter = attach(load_model(base), {.lora = Lora{.rank = 2}});
  nudge(*adapter, 1e-4);
  CHECK(merged(base, AdapterFiles::of(*adapter, base)).tensors.begin()->second.dtype() != DType::BF16);
}

TEST_CASE("a model's saved embeddings have the rows that trained") {
  const testing::ScratchFolder scratch;
  const auto adapter = attach(load_model(shipped_base()), {.rows = {5, 7}});
  nudge(*adapter, 0.1);
  save_embeddings(*adapter->model(), scratch / "best");
  CHECK(StoredEmbeddings::open(scratch / "best").value().input.load()[7].equal(adapter->parameters()[0][1]));
  const auto fresh = load_model(shipped_base());
  REQUIRE(load_embeddings(*fresh, scratch / "best"));
  CHECK(at::allclose(answer_logits(*fresh), answer_logits(*adapter->model()), 1e-3, 1e-4));
}

TEST_CASE("a live model trains as its checkpoint does, keeps the adapter, and then trains that one in place") {
  const testing::ScratchFolder scratch;
  const auto data = DataFiles::of_records({{{"input_ids", {1, 5, 7, 9}}}});
  const TrainOptions options{
      .lora = Lora{.rank = 2}, .trainer = {.steps = 3, .learning_rate = 0.01}, .eval_data = data};
  auto live = open_model(shipped_base());
  CHECK_FAILS(train(live, DataFiles::of_records({{{"input_ids", {1}}}}), scratch / "none", options),
              "nothing to learn");
  const auto before = evaluate(live, data).values["loss"].get<double>();

  const auto first = train(live, data, scratch / "live", options).eval_loss.value();
  CHECK(first == train(shipped_base(), data, scratch / "stored", options).eval_loss);
  CHECK(first < before);
  CHECK(std::abs(evaluate(live, data).values["loss"].get<double>() - first) < 1e-5);

  CHECK_FAILS(train(live, data, scratch / "again", options), "The model has an adapter");
  const auto* const adapter = live.adapter.get();
  CHECK(train(live, data, scratch / "again", {.trainer = options.trainer, .eval_data = data}).eval_loss < first);
  CHECK(live.adapter.get() == adapter);
}

TEST_CASE("a run that harms the held-out loss ends on its patience, and leaves the model its best step") {
  const testing::ScratchFolder scratch;
  const auto held_out = DataFiles::of_records({{{"input_ids", {1, 6, 8, 10}}}});
  auto live = open_model(shipped_base());
  const auto result = train(live, DataFiles::of_records({{{"input_ids", {1, 5, 5, 5}}}}), scratch / "run",
                            {.lora = Lora{.rank = 2},
                             .trainer = {.steps = 100, .learning_rate = 0.05},
                             .eval_data = held_out,
                             .eval_every = 10,
                             .patience = 2});
  CHECK(result.out_of_patience);
  CHECK(result.best_step == result.written_step);
  CHECK(result.written_step < result.summary.steps);
  CHECK(std::abs(evaluate(live, held_out).values["loss"].get<double>() - result.eval_loss.value()) < 1e-5);
  CHECK(result.report_file == scratch / "run.report.html");
}

TEST_CASE("a run takes the dtype that its load options choose") {
  const testing::ScratchFolder scratch;
  TrainOptions options{.rows = RowChoice{{5}}, .trainer = {.steps = 1}};
  options.load.set_dtype("auto");
  const auto data = scratch.write("ids.jsonl", R"({"input_ids": [1, 5, 7]})");
  CHECK(train(shipped_base(), data, scratch / "run", options).plan["dtype"] ==
        load_model(shipped_base(), options.load)->precision().name());
}

}  // namespace
}  // namespace tokengraft
