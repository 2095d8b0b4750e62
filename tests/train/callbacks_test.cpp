#include <catch2/catch_test_macros.hpp>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/train/train.h"

#include "support/test_files.h"

namespace tokengraft {
namespace {

using testing::ScratchFolder;

TEST_CASE("a run tells its caller of the start, each step and each checkpoint, and stops when asked") {
  const ScratchFolder scratch;
  std::string events;
  TrainOptions options{.rows = RowChoice{{5}}, .trainer = {.steps = 9}, .save_every = 2};
  options.callbacks = {.on_start = [&](const Adapter&, const TrainingData&) { events += "start"; },
                       .on_step = [&](const StepReport& step, const auto&) { events += concat(' ', step.step); },
                       .on_checkpoint = [&](std::int64_t step) { events += concat(" saved", step); },
                       .should_stop = [&] { return events.ends_with('3'); }};
  const auto data = scratch.write("ids.jsonl", R"({"input_ids": [1, 5, 7]})");
  CHECK(train(Checkpoint::open(testing::data_path("llopa/tied/model")), data, scratch / "run", options).stopped);
  CHECK(events == "start 1 2 saved2 3 saved3");
}

TEST_CASE("an interrupted save leaves nothing behind") {
  const ScratchFolder scratch;
  const auto model = Checkpoint::open(testing::data_path("llopa/tied/model"));
  {
    const InterruptScope scope([&] {
      if (!std::filesystem::is_empty(scratch.path())) throw std::range_error("stop");
    });
    CHECK_THROWS_AS(save(model, scratch / "out"), std::range_error);
  }
  CHECK(std::filesystem::is_empty(scratch.path()));
  CHECK_NOTHROW(save(model, scratch / "out"));
}

}  // namespace
}  // namespace tokengraft
