#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

inline constexpr std::string_view kPeftPrefix = "base_model.model.";

/// What an adapter's tensors must be matched with.
struct BaseTables {
  std::string table;  ///< Tensor names. That of a head which is not stored is a guess.
  std::string head;
  bool tied = false;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  bool head_is_stored = true;
  OrderedJson config;
  std::string per_layer;  ///< Empty unless the model has per-layer embeddings.
  std::int64_t per_layer_width = 0;
  bool experts_transposed = false;

  /// Of a module as an adapter names it.
  [[nodiscard]] bool is_table(const std::string& module) const;
  [[nodiscard]] bool is_head(const std::string& module) const;
  [[nodiscard]] bool is_per_layer(const std::string& module) const;

  static BaseTables of(const Checkpoint& base);
  static BaseTables of(const Decoder& model);
};

struct StoredRows {
  std::vector<std::int64_t> ids;
  LazyTensor values;  ///< [ids.size(), d]

  /// The largest id, plus one.
  [[nodiscard]] std::int64_t end() const;
};

/// As in LoraFactors.
struct StoredFactors {
  LazyTensor a;  ///< [rank, in]
  LazyTensor b;  ///< [out, rank]

  /// Throws unless they update a matrix that maps `in` to `out`, or so many `experts`' if that is not 0.
  void require_shape(const std::string& module, std::int64_t out, std::int64_t in, std::int64_t experts = 0) const;
};

/// An adapter's tensors, with PEFT's many ways to store a table reduced to one.
struct StoredWeights {
  StoredRows table;
  StoredRows per_layer;
  StoredRows head;
  bool tied = false;        ///< The head is still the table, so `head` is `table`.
  std::string head_module;  ///< As the adapter names it, if it does.
  /// PEFT's copies of an encoder's and a decoder's own input tables, by module.
  std::map<std::string, LazyTensor> sides;
  /// Other tensors that stand in for the model's, by name: a head's bias, and those of `modules_to_save`.
  std::map<std::string, LazyTensor> copies;
  bool for_language_model = false;  ///< By its task type.
  Lora lora;
  std::map<std::string, StoredFactors> factors;  ///< By module.

  /// Checks all but the number of rows, since a base may yet grow.
  StoredWeights(const AdapterFiles& adapter, const BaseTables& base);

  /// Throws, giving both sizes, if a row lies past the table's end.
  void require_rows_within(std::int64_t rows) const;
};

}  // namespace tokengraft
