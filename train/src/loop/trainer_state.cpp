#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/trainer.h"

#include "folder/engram_file.h"
#include "loop/fingerprint.h"
#include "loop/members.h"
#include "loop/saved_run.h"

namespace tokengraft {
namespace {

/// Of the first row of each weight: enough to tell two models apart without reading either.
std::string fingerprint_of(const Decoder& model) {
  Fingerprint fingerprint;
  for (const auto& weight : model.parameters()) {
    const auto row = weight.detach().select(0, 0).to(at::kCPU, at::kBFloat16).contiguous();
    fingerprint.add(weight.numel()).add({static_cast<const std::byte*>(row.const_data_ptr()), row.nbytes()});
  }
  return concat(std::hex, fingerprint.value);
}

std::string fingerprint_of(const std::optional<TrainedRows>& rows) {
  if (!rows) return "none";
  return concat(rows->ids.size(), " ids ", std::hex, Fingerprint().add(std::as_bytes(std::span(rows->ids))).value);
}

Json fingerprint_of(const std::map<std::int64_t, Engram>& engrams) {
  if (engrams.empty()) return {};
  const auto configs = engram_file(store_engrams(engrams)).metadata.at("layers");
  return concat(std::hex, Fingerprint().add(std::as_bytes(std::span(configs))).value);
}

std::vector<double> numbers_of(const Safetensors& state, const char* name) {
  const auto found = state.tensors.find(name);
  if (found == state.tensors.end() || found->second.dtype() != DType::F64)
    fail(ErrorKind::damaged, "The saved training state has no ", name, ".");
  const auto numbers = found->second.load();
  return {numbers.const_data_ptr<double>(), numbers.const_data_ptr<double>() + numbers.numel()};
}

}  // namespace

Json Trainer::settings() const {
  const auto lora = adapter_->options().lora.value_or(Lora{.rank = 0});
  const auto& llopa = adapter_->model()->llopa;
  Fingerprint targets;
  for (const auto& factors : adapter_->lora()) targets.add(std::as_bytes(std::span(factors.base.module)));
  return {{"model", fingerprint_of(*adapter_->model())},
          {kDataSetting, concat(std::hex, data_.fingerprint())},
          {"--seq-len", data_.seq_len()},
          {"--seed", options_.seed},
          {"--dtype", dtype_name(dtype_of(adapter_->model()->dtype()))},
          {"--rows", fingerprint_of(adapter_->table_rows())},
          {"head rows", fingerprint_of(adapter_->head_rows())},
          {"--lora-rank", lora.rank},
          {"--lora-dropout", lora.dropout},
          {"--lora-targets", concat(adapter_->lora().size(), " layers ", std::hex, targets.value)},
          {"LoRA scale (--lora-alpha, --rslora)", lora.rank > 0 ? lora.scale() : 0},
          {kStepSetting, step_sequences_},
          {kRateSetting, options_.rate()},
          {kRowRateSetting, options_.row_rate()},
          {kHeadRateSetting, options_.head_rate() == options_.row_rate() ? Json() : Json(options_.head_rate())},
          {"--engram-layers and their sizes", fingerprint_of(adapter_->engrams())},
          {"--engram-lr", adapter_->engrams().empty() ? Json() : Json(options_.engram_rate())},
          {"--lower-k", llopa ? Json(llopa->lower_k()) : Json()},
          {"--system-prefill", llopa ? Json(system_prefill_name(llopa->system_prefill())) : Json()},
          {"--specials", llopa ? Json(llopa->slot_count()) : Json()},
          {"--warmup", options_.warmup},
          {"--decay", options_.decay},
          {"--weight-decay", options_.weight_decay},
          {"--clip", options_.max_gradient_norm},
          {"betas and epsilon", {options_.adamw.beta1, options_.adamw.beta2, options_.adamw.epsilon}}};
}

Safetensors Trainer::state() const {
  Safetensors state{optimizer_.state(),
                    {{"version", kStateVersion},
                     {"settings", dump_json(settings())},
                     {"dtype", std::string(dtype_name(dtype_of(adapter_->model()->dtype())))},
                     {"planned_steps", concat(planned_steps())}}};
  state.tensors.merge(table_optimizer_.state());
  state.tensors["losses"] = LazyTensor(at::tensor(losses_, at::kDouble));
  state.tensors["totals"] = LazyTensor(at::tensor({static_cast<double>(tokens_), seconds_}, at::kDouble));
  return state;
}

void Trainer::restore(const Safetensors& state) {
  const auto saved = settings_of(state);
  const auto own = settings();
  std::string differences;
  for (const auto& item : own.items()) {
    const auto before = saved.contains(item.key()) ? saved[item.key()] : Json();
    if (before == item.value()) continue;
    differences += concat(differences.empty() ? "" : ", ", item.key());
    if (before.is_number()) differences += concat(" (it was ", dump_json(before), ")");
  }
  if (!differences.empty()) {
    fail(ErrorKind::mismatch, "The saved run differs from this one in its ", differences,
         ". Resume with the command that started it.");
  }
  auto losses = numbers_of(state, "losses");
  const auto totals = numbers_of(state, "totals");
  if (totals.size() != 2) fail(ErrorKind::damaged, "The saved training state has no totals.");
  if (std::ssize(losses) > steps_)
    fail(ErrorKind::usage, "The saved run has done ", losses.size(), " steps, more than the ", steps_, " asked for.");
  if (!Members{options_.group, adapter_->model()->device()}.agree_on(losses.size()))
    fail(ErrorKind::mismatch, "The processes of the group have checkpoints of different steps.");
  if (const auto planned = entry_of(state, "planned_steps"); !options_.minutes && planned != concat(steps_)) {
    warn(concat("The saved run planned ", printable(planned), " steps and this one plans ", steps_,
                ", so the learning rate follows another curve from here."));
  }
  table_optimizer_.restore(state.tensors);
  optimizer_.restore(state.tensors);
  losses_ = std::move(losses);
  tokens_ = std::llround(totals[0]);
  seconds_ = totals[1];
}

}  // namespace tokengraft
