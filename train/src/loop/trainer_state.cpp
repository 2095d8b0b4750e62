#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/trainer.h"

#include "loop/collectives.h"
#include "loop/data_mix.h"
#include "loop/state_format.h"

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

Json Trainer::settings() const {
  auto all = data_->settings();
  all.update(settings_of(*adapter_));
  all.update({{"seed", options_.seed},
              {"step_sequences", step_sequences_},
              {"learning_rate", options_.rate()},
              {"row_learning_rate", options_.row_rate()},
              {"head_learning_rate", options_.head_rate() == options_.row_rate() ? Json() : Json(options_.head_rate())},
              {"engram_learning_rate", adapter_->engrams().empty() ? Json() : Json(options_.engram_rate())},
              {"warmup", options_.warmup},
              {"decay", options_.decay},
              {"weight_decay", options_.weight_decay},
              {"max_gradient_norm", options_.max_gradient_norm},
              {"adamw", {options_.adamw.beta1, options_.adamw.beta2, options_.adamw.epsilon}}});
  return all;
}

Safetensors Trainer::state() const {
  Safetensors state{optimizer_.state(),
                    {{"version", kStateVersion},
                     {"settings", dump_json(settings())},
                     {"dtype", std::string(adapter_->model()->precision().name())},
                     {"planned_steps", concat(planned_steps())}}};
  state.tensors["losses"] = LazyTensor(at::tensor(losses_, at::kDouble));
  state.tensors["totals"] = LazyTensor(at::tensor({static_cast<double>(tokens_), seconds_}, at::kDouble));
  return state;
}

void Trainer::restore(const Safetensors& saved) {
  const auto state = upgraded(saved, *adapter_);
  require_same_settings(settings_of(state), settings());

  auto losses = numbers_of(state, "losses");
  const auto totals = numbers_of(state, "totals");
  if (totals.size() != 2) fail(ErrorKind::damaged, "The saved training state has no totals.");
  if (std::ssize(losses) > steps_)
    fail(ErrorKind::usage, "The saved run has done ", losses.size(), " steps, more than the ", steps_, " asked for.");
  if (!Collectives{options_.group, adapter_->model()->device()}.agree_on(losses.size()))
    fail(ErrorKind::mismatch, "The processes of the group have checkpoints of different steps.");
  if (const auto planned = entry_of(state, "planned_steps"); !options_.minutes && planned != concat(steps_)) {
    warn(concat("The saved run planned ", printable(planned), " steps and this one plans ", steps_,
                ", so the learning rate follows another curve from here."));
  }
  optimizer_.restore(state.tensors);
  losses_ = std::move(losses);
  tokens_ = std::llround(totals[0]);
  seconds_ = totals[1];
}

}  // namespace tokengraft
