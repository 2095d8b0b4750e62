#include <array>
#include <barrier>
#include <future>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/trainer.h"

#include "support/assertions.h"
#include "support/random_model.h"
#include "support/test_files.h"

namespace tokengraft {
namespace {

using namespace testing;

struct Meeting {
  std::barrier<> barrier{2};
  std::array<at::Tensor, 2> offers;
};

/// One of two threads that stand for processes.
class ThreadGroup final : public c10d::ProcessGroup {
 public:
  ThreadGroup(int rank, Meeting& meeting) : ProcessGroup(rank, 2), meeting_(meeting) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors, const c10d::AllreduceOptions&) override {
    const auto offers = exchange(tensors[0]);
    tensors[0].copy_(offers[0] + offers[1]);
    return c10::make_intrusive<Done>();
  }

  c10::intrusive_ptr<c10d::Work> broadcast(std::vector<at::Tensor>& tensors, const c10d::BroadcastOptions&) override {
    tensors[0].copy_(exchange(tensors[0])[0]);
    return c10::make_intrusive<Done>();
  }

 private:
  struct Done : c10d::Work {
    Done() { finish(); }
  };

  std::array<at::Tensor, 2> exchange(const at::Tensor& mine) {
    meeting_.offers.at(getRank()) = mine.clone();
    meeting_.barrier.arrive_and_wait();
    auto offers = meeting_.offers;
    meeting_.barrier.arrive_and_wait();
    return offers;
  }

  Meeting& meeting_;
};

/// Calls `action(group)` in both members at once.
template <class Action>
auto in_two_members(const Action& action) {
  Meeting meeting;
  const auto member = [&](int rank) { return action(*c10::make_intrusive<ThreadGroup>(rank, meeting)); };
  auto second = std::async(std::launch::async, member, 1);
  return std::pair(member(0), second.get());
}

/// Trains rows, LoRA and Engram on 13 examples of uneven length, and gives all their weights.
at::Tensor trained_weights(const TrainerOptions& options, std::uint64_t lora_seed = 0) {
  const ScratchFolder scratch;
  std::string lines;
  for (std::int64_t length = 9; length < 22; ++length) lines += dump_json({{"input_ids", some_ids(length)}}) + '\n';
  const auto model = random_model(config_of(kLlama), at::kDouble);
  const auto adapter = attach(model, {.rows = {9, 13},
                                      .lora = Lora{.rank = 2},
                                      .engrams = make_engrams({}, *model, {.layers = {1}, .heads = 2, .rows = 30}),
                                      .seed = lora_seed});
  Trainer trainer(adapter, {scratch.write("ids.jsonl", lines), {}, model->config(), {.seq_len = 24}}, options);
  while (!trainer.done()) trainer.step();
  std::vector<at::Tensor> weights;
  for (const auto& each : adapter->parameters()) weights.push_back(each.detach().flatten().to(at::kDouble));
  return at::cat(weights);
}

TEST_CASE("two members end with the weights of one that has twice the batch, though the last step is short") {
  const auto [first, second] = in_two_members([](c10d::ProcessGroup& group) {
    return trained_weights({.epochs = 1.1, .batch_size = 2, .group = &group}, group.getRank());
  });
  CHECK(first.equal(second));
  CHECK(first.allclose(trained_weights({.epochs = 1.1, .batch_size = 4}), 0, 1e-6));
  CHECK_FALSE(first.allclose(trained_weights({.epochs = 1.1, .batch_size = 2}), 0, 1e-4));
}

TEST_CASE("members that were given different options all refuse to start") {
  const auto [first, second] = in_two_members([](c10d::ProcessGroup& group) {
    return failure_of([&] { trained_weights({.steps = 1 + group.getRank(), .group = &group}); });
  });
  CHECK_THAT(first, Catch::Matchers::ContainsSubstring("not all given the same"));
  CHECK(second == first);
}

}  // namespace
}  // namespace tokengraft
