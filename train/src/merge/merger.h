#pragma once

#include <optional>
#include <string>

#include "merge/rounding_meter.h"
#include "peft/stored_weights.h"

namespace tokengraft {

/// Folds an adapter into weights. Changes are computed from `base`, so that a tensor is rounded once, and put into
/// `result`.
struct Merger {
  const Checkpoint& base;
  const BaseTables& names;
  const StoredWeights& stored;
  Checkpoint result;
  std::optional<LazyTensor> rounded_head;  ///< Stands in for the base's head, and so unties a tied one.
  RoundingMeter meter;
  bool untied = false;  ///< The head was tied, and no longer is.

  void merge_rows();
  void merge_lora();

  /// Puts into `rest` what has no place in the weights, once it is known to fit them.
  void split_off(const AdapterFiles& adapter, AdapterFiles& rest);

  /// The base's matrix that an adapter calls `module`. Throws if it has none.
  [[nodiscard]] std::string weight_of(const std::string& module) const;

 private:
  [[nodiscard]] const std::string& source_of(const std::string& name) const;
  [[nodiscard]] const LazyTensor& unchanged(const std::string& name) const;
  void merge_side_tables();
  void merge_copies();
  void set_head(LazyTensor head);
  LazyTensor with_rows(const std::string& name, const StoredRows& rows);
  void add_products(const std::string& name, const at::Tensor& left, const at::Tensor& right, double scale);
  void merge_experts(const std::string& module, const StoredFactors& factors);
  LazyTensor folded(const std::string& name, const std::string& module, const StoredFactors& factors);
  void merge_lora_bias(const std::string& weight, const std::string& module, const StoredFactors& factors);
  void set_table_with_lora(const LazyTensor& table, bool keeps_tie);
  std::optional<Safetensors> merge_engrams(const Safetensors& file);
};

/// The recorded ids whose input rows the adapter and its LoRA leave as they were, or that it never met in its data.
std::vector<std::int64_t> still_untrained(const Checkpoint& base, const BaseTables& names, const StoredWeights& stored,
                                          const AdapterRecord& record);

}  // namespace tokengraft
