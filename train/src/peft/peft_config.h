#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/train/adapter.h"

namespace tokengraft {

inline constexpr const char* kPeftConfigFile = "adapter_config.json";
inline constexpr const char* kPeftWeightsFile = "adapter_model.safetensors";

/// Questions to an adapter_config.json. The constructor refuses, by name, an option that we lack.
class PeftConfig {
 public:
  explicit PeftConfig(OrderedJson json);

  /// Without targets: the stored tensors say which modules have LoRA.
  [[nodiscard]] Lora lora() const;

  /// The same with the rank and the alpha that the patterns give a module, or a stack of experts.
  [[nodiscard]] Lora lora_of(const std::string& module) const;

  /// Whether `bias` has some of the model's own biases train.
  [[nodiscard]] bool trains_biases() const;

  /// The ids of `module`'s rows, in the order in which they are stored; nothing if the config gives it none.
  [[nodiscard]] std::optional<std::vector<std::int64_t>> token_ids(const std::string& module) const;

  /// Whether `module` is in one of `modules_to_save`, for which PEFT makes a copy that nothing is tied to.
  [[nodiscard]] bool saves_copy_of(const std::string& module) const;

  /// Whether `target_parameters` names a parameter.
  [[nodiscard]] bool targets_parameter(const std::string& name) const;

  /// False if `target_modules`, `exclude_modules` or `layers_to_transform` keeps LoRA from the module.
  [[nodiscard]] bool targets_module(const std::string& module) const;

  /// Of the release that first made the config: PEFT keeps it when it saves a loaded adapter again. Zeros if unstated.
  [[nodiscard]] std::array<int, 3> version() const;

  [[nodiscard]] bool is_for_language_model() const;
  [[nodiscard]] bool lists_tokens() const;
  [[nodiscard]] bool keeps_tie() const { return is_on("ensure_weight_tying"); }

 private:
  [[nodiscard]] bool is_on(const char* key) const;

  OrderedJson json_;
  /// In the file's order, in which the first that matches decides.
  std::vector<std::pair<TextPattern, std::int64_t>> ranks_;
  std::vector<std::pair<TextPattern, double>> alphas_;
  TextPattern targets_;  ///< Empty if the config does not say, as is the next.
  TextPattern excluded_;
};

/// `ensure_weight_tying` acts only on a table with this name, and only on a head that `modules_to_save` does not list.
inline bool peft_can_tie(const std::string& table) { return table.ends_with("embed_tokens.weight"); }

}  // namespace tokengraft
