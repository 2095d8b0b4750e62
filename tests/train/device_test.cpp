#include <ATen/record_function.h>
#include <catch2/generators/catch_generators.hpp>
#include <torch/library.h>

#include "tokengraft/train/adapter.h"

#include "support/assertions.h"
#include "support/random_adapter.h"

namespace tokengraft {
namespace {

using namespace testing;

/// Finds an operator's shapes by running it on zeros, out of the watch's sight.
void shapes_from_zeros(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::DisableRecordFunctionGuard unwatched;
  const auto move = [&](std::size_t count, at::Device device) {
    for (auto& value : std::span(*stack).last(count)) {
      if (value.isTensor() && value.toTensor().defined())
        value = at::zeros(value.toTensor().sizes(), value.toTensor().options().device(device));
    }
  };
  move(op.schema().arguments().size(), at::kCPU);
  op.callBoxed(stack);
  move(op.schema().returns().size(), at::kMeta);
}

// PyTorch defines these for the meta device in Python alone.
TORCH_LIBRARY_IMPL(aten, Meta, library) {
  for (const char* name : {"embedding_dense_backward", "flip", "index_select", "native_batch_norm",
                           "native_layer_norm_backward", "relu", "roll", "take", "where.self", "where.self_out"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&shapes_from_zeros>());
}

/// While it lives, notes the operators of this thread that give a tensor on the host, or that take one from there and
/// would wait for a GPU. The meta device has no values, so reading one back throws.
class HostWatch {
 public:
  HostWatch() {
    seen().clear();
    const auto started = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
      if (call.name() == std::string_view("aten::_to_copy")) {
        const auto& source = call.inputs().front().toTensor();
        const auto non_blocking = call.inputs()[5].toBool();
        if (source.is_cpu() && source.dim() > 0 && !non_blocking) seen().insert("a blocking copy");
      }
      return nullptr;
    };
    const auto ended = [](const at::RecordFunction& call, at::ObserverContext*) {
      for (const auto& output : call.outputs()) {
        // A number that an operator takes as a tensor is wrapped in one without an axis.
        if (output.isTensor() && output.toTensor().defined() && output.toTensor().is_cpu() &&
            output.toTensor().dim() > 0)
          seen().insert(call.name());
      }
    };
    handle_ =
        at::addThreadLocalCallback(at::RecordFunctionCallback(started, ended).needsInputs(true).needsOutputs(true));
  }
  HostWatch(const HostWatch&) = delete;
  HostWatch& operator=(const HostWatch&) = delete;
  ~HostWatch() { at::removeCallback(handle_); }

  static std::set<std::string>& seen() {
    static std::set<std::string> names;
    return names;
  }

 private:
  at::CallbackHandle handle_;
};

TEST_CASE("a training pass on another device makes no host tensor, waits for no upload and reads nothing back") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kLfm2, kQwen35)),
                                  at::kBFloat16, Ops::tuned, at::kMeta);
  auto options = GENERATE(rows_and_lora(), dora_and_modules());
  if (model->norms().empty()) std::erase(options.modules, "norms");
  const auto adapter = attach(model, options);
  const auto batch = some_batch({9, 1, 300, 12});
  const bool checkpoint = GENERATE(false, true);

  const HostWatch watch;
  const Pass student(model, batch, {.checkpoint_activations = checkpoint});
  const auto value =
      cross_entropy(student, Reduction::per_token).sum() + kl_divergence(student, student.without_adapter());
  value.backward();
  CHECK(HostWatch::seen().empty());
  for (const auto& each : adapter->parameters()) CHECK(each.grad().is_meta());

  CHECK_THROWS(value.item<double>());
  (void)at::ones({1}).to(at::kMeta);
  CHECK(HostWatch::seen().contains("aten::ones"));
  CHECK(HostWatch::seen().contains("a blocking copy"));
}

TEST_CASE("nor does decoding there") {
  const auto model = random_model(config_of(GENERATE(kGpt2, kLlama, kGemma, kMoth, kGemma2, kGemma4, kLfm2, kQwen35)),
                                  at::kFloat, Ops::tuned, at::kMeta);
  const auto parts = {PackedTokens::of(some_ids(9)), PackedTokens::of(some_ids(1), 9),
                      PackedTokens::of(some_ids(3), 10)};
  const auto steps = {PackedTokens::pack({{1}, some_ids(7)}), PackedTokens::pack({{2}, {3}})};
  const HostWatch watch;
  KvCache cache;
  for (const auto& part : parts) CHECK(model->logits(model->forward(part, &cache)).is_meta());
  KvCache other;
  for (const auto& step : steps) CHECK(model->forward_each(step, std::array{&cache, &other}).is_meta());
  CHECK(HostWatch::seen().empty());
}

}  // namespace

}  // namespace tokengraft
