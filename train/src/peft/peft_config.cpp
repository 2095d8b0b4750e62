#include "peft/peft_config.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {
namespace {

/// Whether we act on the option, or it cannot change what the stored tensors compute.
bool is_understood(const std::string& key, const OrderedJson& value) {
  static const std::set<std::string> used = {"peft_type",
                                             "r",
                                             "lora_alpha",
                                             "lora_dropout",
                                             "use_rslora",
                                             "modules_to_save",
                                             "trainable_token_indices",
                                             "token_indices",
                                             "ensure_weight_tying",
                                             "target_parameters",
                                             "use_dora",
                                             "lora_bias",
                                             "rank_pattern",
                                             "alpha_pattern",
                                             "target_modules",
                                             "exclude_modules",
                                             "layers_to_transform"};
  static const std::set<std::string> harmless = {
      "task_type",     "auto_mapping",      "peft_version",   "base_model_name_or_path",
      "revision",      "inference_mode",    "layers_pattern", "megatron_core",
      "eva_config",    "qalora_group_size", "runtime_config", "init_weights",
      "corda_config",  "loftq_config",      "fan_in_fan_out", "astra_config",
      "lora_ga_config"};
  // The other initialisers, such as PiSSA, also change the base's weights.
  if (key == "init_lora_weights")
    return value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal" || value == "nora" ||
           value == "mica";
  if (key == "bias") return value == "all" || value == "lora_only";
  return used.contains(key) || harmless.contains(key);
}

bool is_off(const OrderedJson& value) { return value.empty() || value == false || value == "none"; }

[[noreturn]] void fail_value(const char* key, const char* expected) {
  fail(ErrorKind::damaged, "In ", kPeftConfigFile, ", ", key, " must be ", expected, ".");
}

std::vector<std::int64_t> id_list(const OrderedJson& list, const char* key) {
  const auto is_id = [](const OrderedJson& id) { return id.is_number_integer() && id >= 0 && id < kMaxRows; };
  if (!list.is_array() || !std::ranges::all_of(list, is_id) ||
      std::set<std::int64_t>(list.begin(), list.end()).size() != list.size()) {
    fail_value(key, "a list of distinct token ids");
  }
  return list;
}

bool is_rank(const OrderedJson& value) { return value.is_number_integer() && value.get<std::int64_t>() >= 1; }

bool is_alpha(const OrderedJson& value) { return value.is_number() && std::isfinite(value.get<double>()); }

template <class Value>
std::vector<std::pair<TextPattern, Value>> patterns_in(const OrderedJson& config, const char* key,
                                                       bool (*is_valid)(const OrderedJson&), const char* expected) {
  const auto given = config.value(key, OrderedJson());
  if (!given.is_null() && (!given.is_object() || !std::ranges::all_of(given, is_valid))) fail_value(key, expected);
  std::vector<std::pair<TextPattern, Value>> patterns;
  for (const auto& item : given.items()) {
    auto pattern = unless_refused([&] { return text_pattern(concat(R"(^(.*\.)?()", item.key(), ")$")); });
    if (!pattern)
      fail_value(key, concat("keyed by regular expressions, which ", in_quotes(item.key()), " is not").c_str());
    patterns.emplace_back(std::move(*pattern), item.value().get<Value>());
  }
  return patterns;
}

/// Of a regex for whole names, or a list of endings. Empty for "all-linear", and for a regex that only Python reads.
TextPattern module_pattern(const OrderedJson& given) {
  if (given.is_string() && lower_case(given.get<std::string>()) != "all-linear")
    return unless_refused([&] { return text_pattern(concat("^(?:", given.get<std::string>(), ")$")); })
        .value_or(nullptr);
  if (!given.is_array() || !std::ranges::all_of(given, &OrderedJson::is_string)) return nullptr;
  return [endings = std::set<std::string, std::less<>>(given.begin(), given.end())](std::string_view name) {
    while (!endings.contains(name) && name.find('.') != std::string_view::npos) name.remove_prefix(name.find('.') + 1);
    return endings.contains(name);
  };
}

}  // namespace

PeftConfig::PeftConfig(OrderedJson json) : json_(std::move(json)) {
  if (!json_.is_object() || !json_.contains("peft_type")) fail_value("peft_type", "given");
  if (const auto& type = json_["peft_type"]; type != "LORA" && type != "TRAINABLE_TOKENS") {
    fail(ErrorKind::unsupported, kPeftConfigFile, " has peft_type ", in_quotes(type.dump()),
         ". Supported: LORA, TRAINABLE_TOKENS.");
  }
  for (const auto& item : json_.items()) {
    if (is_understood(item.key(), item.value()) || is_off(item.value())) continue;
    fail(ErrorKind::unsupported, kPeftConfigFile, " sets ", in_quotes(item.key()), " to ",
         in_quotes(item.value().dump()), ", which is not supported. Merge this adapter with PEFT instead.");
  }
  ranks_ = patterns_in<std::int64_t>(json_, "rank_pattern", is_rank, "a map from names to positive whole numbers");
  alphas_ = patterns_in<double>(json_, "alpha_pattern", is_alpha, "a map from names to numbers");
  targets_ = module_pattern(json_.value("target_modules", OrderedJson()));
  excluded_ = module_pattern(json_.value("exclude_modules", OrderedJson()));
}

bool PeftConfig::is_on(const char* key) const {
  const auto value = json_.value(key, OrderedJson());
  if (!value.is_null() && !value.is_boolean()) fail_value(key, "true or false");
  return value == true;
}

Lora PeftConfig::lora() const {
  const auto rank = json_.value("r", OrderedJson(8));
  const auto alpha = json_.value("lora_alpha", OrderedJson(8));
  const auto dropout = json_.value("lora_dropout", OrderedJson(0));
  if (!is_rank(rank)) fail_value("r", "a positive whole number");
  if (!is_alpha(alpha)) fail_value("lora_alpha", "a number");
  if (!dropout.is_number()) fail_value("lora_dropout", "a number");
  return {.rank = rank.get<std::int64_t>(),
          .alpha = alpha.get<double>(),
          .dropout = dropout.get<double>(),
          .rank_stabilized = is_on("use_rslora"),
          .dora = is_on("use_dora"),
          .bias = is_on("lora_bias")};
}

Lora PeftConfig::lora_of(const std::string& module) const {
  auto own = lora();
  const auto name = printable(targets_parameter(module + ".weight") ? module + ".weight" : module);
  const auto fits = [&](const auto& pattern) { return pattern.first(name); };
  if (const auto rank = std::ranges::find_if(ranks_, fits); rank != ranks_.end()) own.rank = rank->second;
  if (const auto alpha = std::ranges::find_if(alphas_, fits); alpha != alphas_.end()) own.alpha = alpha->second;
  return own;
}

bool PeftConfig::trains_biases() const { return !is_off(json_.value("bias", OrderedJson())); }

bool PeftConfig::is_for_language_model() const {
  const auto task = json_.value("task_type", OrderedJson());
  return task == "CAUSAL_LM" || task == "SEQ_2_SEQ_LM";
}

bool PeftConfig::lists_tokens() const {
  return !json_.value("trainable_token_indices", OrderedJson()).empty() ||
         !json_.value("token_indices", OrderedJson()).empty();
}

std::optional<std::vector<std::int64_t>> PeftConfig::token_ids(const std::string& module) const {
  const char* key = json_["peft_type"] == "LORA" ? "trainable_token_indices" : "token_indices";
  const auto lists = json_.value(key, OrderedJson());
  if (lists.is_null()) return std::nullopt;
  if (!lists.is_object()) return id_list(lists, key);
  for (const auto& item : lists.items()) {
    if (module.ends_with(item.key())) return id_list(item.value(), key);
  }
  return std::nullopt;
}

bool PeftConfig::targets_parameter(const std::string& name) const {
  return std::ranges::any_of(json_.value("target_parameters", OrderedJson()), [&](const OrderedJson& target) {
    if (!target.is_string()) fail_value("target_parameters", "a list of names");
    return ('.' + name).ends_with('.' + target.get<std::string>());
  });
}

bool PeftConfig::targets_module(const std::string& module) const {
  const auto name = printable(module);
  if (targets_parameter(module + ".weight")) return true;
  if ((excluded_ && excluded_(name)) || (targets_ && !targets_(name))) return false;
  const auto layers = json_.value("layers_to_transform", OrderedJson());
  if (layers.empty() || !targets_) return true;
  const auto& targets = json_["target_modules"];
  // Which of a name's numbers is the layer's depends on the release, so any will do.
  const auto is_its = [&](const OrderedJson& layer) {
    return name.find('.' + layer.dump() + '.') != std::string::npos;
  };
  return !targets.is_array() || std::ranges::count(targets, OrderedJson(name)) > 0 ||
         std::ranges::any_of(layers, is_its);
}

std::array<int, 3> PeftConfig::version() const {
  const auto stated = json_.value("peft_version", OrderedJson());
  std::istringstream text(stated.is_string() ? stated.get<std::string>() : "");
  std::array<int, 3> parts{};
  for (auto& part : parts) (text >> part).ignore();
  return parts;
}

bool PeftConfig::saves_copy_of(const std::string& module) const {
  return std::ranges::any_of(json_.value("modules_to_save", OrderedJson()), [&](const OrderedJson& name) {
    if (!name.is_string()) fail_value("modules_to_save", "a list of names");
    return (module + '.').find(name.get<std::string>() + '.') != std::string::npos;
  });
}

}  // namespace tokengraft
