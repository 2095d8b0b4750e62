#include "loop/state_format.h"

#include <map>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"

#include "data/fingerprint.h"
#include "loop/state_v1.h"

namespace tokengraft {
namespace {

constexpr const char* kStateName = "The saved training state";

/// Of the start of each matrix's diagonal: enough to tell two models apart without reading either, whatever the order
/// in which the matrices are kept, and whether or not they are transposed.
std::string fingerprint_of(const Decoder& model) {
  constexpr std::int64_t kValues = 16;
  std::map<std::string, at::Tensor> matrices;
  for (const auto& named : model.named_parameters()) {
    if (named.value().dim() == 2) matrices[named.key()] = named.value();
  }
  Fingerprint fingerprint;
  for (const auto& [name, matrix] : matrices) {
    const auto some = matrix.detach().diagonal().slice(0, 0, kValues).to(at::kCPU, at::kBFloat16).contiguous();
    fingerprint.add(matrix.numel()).add({static_cast<const std::byte*>(some.const_data_ptr()), some.nbytes()});
  }
  return concat(std::hex, fingerprint.value);
}

std::string fingerprint_of(const std::vector<LoraFactors>& lora) {
  std::set<std::string> modules;
  for (const auto& factors : lora) modules.insert(factors.base.module);
  Fingerprint fingerprint;
  for (const auto& module : modules) fingerprint.add(std::as_bytes(std::span(module)));
  return concat(modules.size(), " layers ", std::hex, fingerprint.value);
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

/// Most settings have the name of their option.
std::string setting_name(const std::string& key) {
  static const std::map<std::string, std::string> phrases = {
      {"adamw", "betas and epsilon"},
      {"data", "data"},
      {"engrams", "`engram.layers` and their sizes"},
      {"head_learning_rate", "rate of the head's rows"},
      {"head_rows", "head rows"},
      {"lora.scale", "LoRA scale (`lora.alpha`, `lora.rank_stabilized`)"},
      {"model", "model"},
      {"objectives", "objectives (`retain`, `keep`)"},
      {"pass_pairs", "`batch_size`, which decides each pair's negatives"},
      {"step_sequences", "number of sequences in a step (`batch_size`, `grad_accum`)"},
      {"terms", "loss terms (`retain`, `ngram_guide`)"}};
  return phrases.contains(key) ? phrases.at(key) : '`' + printable(key) + '`';
}

}  // namespace

std::string entry_of(const Safetensors& state, const char* key) {
  const auto found = state.metadata.find(key);
  if (found == state.metadata.end()) fail(ErrorKind::damaged, kStateName, " has no ", key, ".");
  return found->second;
}

Json settings_of(const Safetensors& state) {
  const auto version = entry_of(state, "version");
  if (version != "1" && version != kStateVersion) {
    fail(ErrorKind::unsupported, kStateName, " has version ", in_quotes(version),
         ", but this release reads up to version ", kStateVersion, ".");
  }
  auto settings = parse_json(entry_of(state, "settings"), kStateName);
  if (!settings.is_object()) fail(ErrorKind::damaged, kStateName, " has no settings.");
  return version == "1" ? settings_from_v1(settings) : settings;
}

Safetensors upgraded(Safetensors state, const Adapter& adapter) {
  auto settings = settings_of(state);
  if (entry_of(state, "version") == kStateVersion) return state;
  // A fingerprint cannot be converted. Where the old one is this adapter's, so is the new one.
  const auto own = settings_of(adapter);
  for (const auto& [key, old] : v1_fingerprints(adapter)) {
    if (settings.value(key, Json()) == old) settings[key] = own.at(key);
  }
  state.tensors = tensors_from_v1(std::move(state.tensors), adapter);
  state.metadata["settings"] = dump_json(settings);
  state.metadata["version"] = kStateVersion;
  return state;
}

Json settings_of(const Adapter& adapter) {
  const auto lora = adapter.options().lora.value_or(Lora{.rank = 0});
  const auto llopa = adapter.llopa();
  const auto bits = static_cast<int>(adapter.model()->quantization());
  return {{"model", fingerprint_of(*adapter.model())},
          {"dtype", adapter.model()->precision().name()},
          {"weights", bits > 0 ? Json(bits) : Json()},
          {"rows", fingerprint_of(adapter.table_rows())},
          {"head_rows", fingerprint_of(adapter.head_rows())},
          {"lora.rank", lora.rank},
          {"lora.dropout", lora.dropout},
          {"lora.targets", fingerprint_of(adapter.lora())},
          {"lora.scale", lora.rank > 0 ? lora.scale() : 0},
          {"engrams", fingerprint_of(adapter.engrams())},
          {"lower_k", llopa ? Json(llopa->lower_k()) : Json()},
          {"system_prefill", llopa ? Json(system_prefill_name(llopa->system_prefill())) : Json()},
          {"specials", llopa ? Json(llopa->slot_count()) : Json()}};
}

void require_same_settings(const Json& saved, const Json& own) {
  std::string differences;
  for (const auto& item : own.items()) {
    const auto before = saved.value(item.key(), Json());
    if (before == item.value()) continue;
    if (item.key() == "pass_pairs" && before.is_null()) continue;  // Release 0.2 did not record it.
    differences += concat(differences.empty() ? "" : ", ", setting_name(item.key()));
    if (before.is_number()) differences += concat(" (it was ", dump_json(before), ")");
  }
  if (differences.empty()) return;
  fail(ErrorKind::mismatch, "The saved run differs from this one in its ", differences,
       ". Resume with the command that started it.");
}

}  // namespace tokengraft
