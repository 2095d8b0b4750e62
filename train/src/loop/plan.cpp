#include "loop/plan.h"

#include <map>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"

#include "data/fingerprint.h"
#include "loop/data_mix.h"

namespace tokengraft {
namespace {

/// Of the start of each matrix's diagonal: enough to tell two models apart without reading either, whatever the order
/// in which the matrices are kept, and whether or not they are transposed.
std::string fingerprint_of(const Decoder& model) {
  constexpr std::int64_t kValues = 16;
  std::map<std::string, at::Tensor> matrices;
  for (const auto& named : model.named_parameters()) {
    if (named.value().dim() == 2) matrices[named.key()] = named.value();
  }
  // What came quantised is no such parameter.
  const auto add_start = [&](const Projection& matrix) {
    const auto& weight = matrix.weight;
    if (!weight.is_quantized() || weight.quantization() != Quantization::none) return;
    matrices[matrix.tensor] =
        weight.rows(at::arange(std::min(kValues, weight.outputs()), at::kLong).to(weight.device()));
  };
  add_start(model.input_table().table());
  for (const auto* linear : model.linears()) std::ranges::for_each(linear->projections(), add_start);
  Fingerprint fingerprint;
  for (const auto& [name, matrix] : matrices) {
    const auto some = matrix.detach().diagonal().slice(0, 0, kValues).to(at::kCPU, at::kBFloat16).contiguous();
    fingerprint.add(matrix.numel()).add({static_cast<const std::byte*>(some.const_data_ptr()), some.nbytes()});
  }
  return concat(std::hex, fingerprint.value);
}

std::string fingerprint_of(const std::set<std::string>& names, const char* unit) {
  Fingerprint fingerprint;
  for (const auto& name : names) fingerprint.add(std::as_bytes(std::span(name)));
  return concat(names.size(), ' ', unit, ' ', std::hex, fingerprint.value);
}

std::string fingerprint_of(const std::map<std::int64_t, Engram>& engrams) {
  if (engrams.empty()) return "none";
  const auto configs = engram_file(store_engrams(engrams)).metadata.at("layers");
  return concat(std::hex, Fingerprint().add(std::as_bytes(std::span(configs))).value);
}

/// Most settings have the name of their option.
std::string setting_name(const std::string& key) {
  static const std::map<std::string, std::string> phrases = {
      {"adamw", "betas and epsilon"},
      {"corpus", "`corpus` or first `eval_data`"},
      {"data", "data"},
      {"engrams", "`engram.layers` and their sizes"},
      {"head_learning_rate", "rate of the head's rows"},
      {"head_rows", "head rows"},
      {"lora.bias", "bias on LoRA's B"},
      {"lora.patterns", "ranks and alphas of single layers"},
      {"lora.scale", "LoRA scale (`lora.alpha`, `lora.rank_stabilized`)"},
      {"model", "model"},
      {"model_checksum", "model's weights"},
      {"objectives", "objectives (`retain`, `keep`)"},
      {"pass_pairs", "`batch_size`, which decides each pair's negatives"},
      {"share", "`retain`"},
      {"step_sequences", "number of sequences in a step (`batch_size`, `grad_accum`)"},
      {"task", "task"},
      {"terms", "loss terms (`retain`, `ngram_guide`)"}};
  return phrases.contains(key) ? phrases.at(key) : '`' + printable(key) + '`';
}

void add_lora(Json& plan, const Lora& lora, const std::vector<LoraFactors>& factors) {
  std::set<std::string> modules;
  std::set<std::string> unusual;
  for (const auto& each : factors) {
    modules.insert(each.base.module);
    if (each.a.size(-2) != lora.rank || each.scale != lora.scale())
      unusual.insert(concat(each.base.module, ' ', each.a.size(-2), ' ', each.scale));
  }
  plan.update({{"lora.dropout", lora.dropout},
               {"lora.targets", fingerprint_of(modules, "layers")},
               {"lora.scale", lora.scale()}});
  if (lora.dora) plan["lora.dora"] = true;
  if (lora.bias) plan["lora.bias"] = true;
  if (!unusual.empty()) plan["lora.patterns"] = fingerprint_of(unusual, "layers");
}

void add_parts(Json& plan, const Adapter& adapter, const TrainerOptions& options) {
  const auto& lora = adapter.options().lora;
  plan.update({{"rows", fingerprint_of(adapter.table_rows())},
               {"head_rows", fingerprint_of(adapter.head_rows())},
               {"lora.rank", lora ? lora->rank : 0},
               {"engrams", fingerprint_of(adapter.engrams())},
               {"lower_k", "none"}});
  if (lora) add_lora(plan, *lora, adapter.lora());
  std::set<std::string> weights;
  for (const auto& weight : adapter.weights()) weights.insert(weight.name);
  if (!weights.empty())
    plan.update({{"modules", fingerprint_of(weights, "tensors")}, {"module_learning_rate", options.module_rate()}});
  if (!adapter.engrams().empty()) plan["engram_learning_rate"] = options.engram_rate();
  if (const auto llopa = adapter.llopa()) {
    plan.update({{"lower_k", llopa->lower_k()},
                 {"system_prefill", system_prefill_name(llopa->system_prefill())},
                 {"specials", llopa->slot_count()}});
  }
}

}  // namespace

std::string fingerprint_of(const std::optional<TrainedRows>& rows) {
  if (!rows) return "none";
  return concat(rows->ids.size(), " ids ", std::hex, Fingerprint().add(std::as_bytes(std::span(rows->ids))).value);
}

Json plan_of(const Decoder& model, const Adapter* adapter, const DataMix& data, const TrainerOptions& options) {
  const auto bits = static_cast<int>(model.quantization());
  const auto adamw = options.adamw.value_or(AdamWOptions());
  auto plan = data.settings();
  plan.update({{"model", fingerprint_of(model)},
               {"dtype", model.precision().name()},
               {"weights", bits > 0 ? Json(bits) : Json("none")},
               {"seed", options.seed},
               {"batch_size", options.pass_sequences()},
               {"grad_accum", options.grad_accum},
               {"step_sequences", options.step_sequences()},
               {"learning_rate", options.rate()},
               {"row_learning_rate", options.row_rate()},
               {"head_learning_rate", options.head_rate()},
               {"warmup", options.warmup},
               {"decay", options.decay},
               {"weight_decay", options.weight_decay},
               {"max_gradient_norm", options.max_gradient_norm},
               {"adamw", {adamw.beta1, adamw.beta2, adamw.epsilon}}});
  if (options.minutes) plan["minutes"] = *options.minutes;
  if (!options.minutes) plan["steps"] = options.run_steps(data.epoch_size());
  if (!options.minutes && !options.steps) plan["epochs"] = options.epochs.value_or(1);
  if (adapter != nullptr) add_parts(plan, *adapter, options);
  return plan;
}

void require_same_plan(const Json& saved, const Json& own) {
  // The `shares` are compared as part of the `objectives`.
  static const std::set<std::string> may_change = {"steps", "epochs", "minutes", "batch_size", "grad_accum", "shares"};
  std::string differences;
  auto compared = own;
  if (saved.contains("drills")) compared.emplace("drills", 0);  // A plan without drills has no such key.
  for (const char* part : {"lora.dora", "lora.bias", "lora.patterns", "matryoshka", "modules"})
    compared.emplace(part, nullptr);
  for (const auto& item : compared.items()) {
    const auto before = saved.value(item.key(), Json());
    if (before == item.value() || may_change.contains(item.key())) continue;
    differences += concat(differences.empty() ? "" : ", ", setting_name(item.key()));
    if (before.is_number() && item.key() != "model_checksum")
      differences += concat(" (it was ", dump_json(before), ")");
  }
  if (!differences.empty()) fail_to_resume(differences);
}

void fail_to_resume(const std::string& differences) {
  fail(ErrorKind::mismatch, "The saved run differs from this one in its ", differences,
       ". Resume with the command that started it, or start again with `force` instead of `resume`.");
}

}  // namespace tokengraft
