#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/trainer.h"

#include "loop/collectives.h"
#include "loop/plan.h"
#include "migrations/training_state.h"

namespace tokengraft {
namespace {

std::vector<double> numbers_of(const Safetensors& state, const char* name) {
  const auto found = state.tensors.find(name);
  if (found == state.tensors.end() || found->second.dtype() != DType::F64)
    fail(ErrorKind::damaged, "The saved training state has no ", name, ".");
  const auto numbers = found->second.load();
  return {numbers.const_data_ptr<double>(), numbers.const_data_ptr<double>() + numbers.numel()};
}

}  // namespace

Safetensors Trainer::state() const {
  Safetensors state{optimizer_.state(), {{"version", kStateVersion}, {"plan", dump_json(plan_)}}};
  state.tensors["losses"] = LazyTensor(at::tensor(losses_, at::kDouble));
  state.tensors["totals"] = LazyTensor(at::tensor({static_cast<double>(tokens_), seconds_}, at::kDouble));
  return state;
}

Safetensors resumable(const Safetensors& saved, const Adapter& adapter, const Json& plan) {
  auto state = upgraded(saved, adapter, plan);
  require_same_plan(stored_plan(state), plan);
  if (numbers_of(state, "totals").size() != 2) fail(ErrorKind::damaged, "The saved training state has no totals.");
  const auto done = std::ssize(numbers_of(state, "losses"));
  if (const auto steps = plan.value("steps", done); done > steps)
    fail(ErrorKind::usage, "The saved run has done ", done, " steps, more than the ", steps, " asked for.");
  return state;
}

void Trainer::restore(const Safetensors& saved) {
  const auto state = resumable(saved, *adapter_, plan_);
  auto losses = numbers_of(state, "losses");
  const auto totals = numbers_of(state, "totals");
  if (!Collectives{options_.group, adapter_->model()->device()}.agree_on(losses.size()))
    fail(ErrorKind::mismatch, "The processes of the group have checkpoints of different steps.");
  if (const auto planned = stored_plan(state).value("steps", Json(steps_)); !options_.minutes && planned != steps_) {
    warn(concat("The saved run planned ", printable(planned.dump()), " steps and this one plans ", steps_,
                ", so the learning rate follows another curve from here."));
  }
  optimizer_.restore(state.tensors);
  losses_ = std::move(losses);
  tokens_ = std::llround(totals[0]);
  seconds_ = totals[1];
}

}  // namespace tokengraft
