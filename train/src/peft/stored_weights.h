#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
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
  bool layers_transposed = false;
  /// The GGUF file, if its head is not tied, but is a copy of its table. Else empty.
  std::filesystem::path file_with_copy;

  /// Of a module as an adapter names it.
  [[nodiscard]] bool is_table(const std::string& module) const;
  [[nodiscard]] bool is_head(const std::string& module) const;
  [[nodiscard]] bool is_per_layer(const std::string& module) const;

  static BaseTables of(const Checkpoint& base);
  static BaseTables of(const Decoder& model);
};

struct StoredRows {
  std::vector<std::int64_t> ids;
  LazyTensor values;    ///< [ids.size(), d]
  bool frozen = false;  ///< A whole table that did not train. PEFT saves it beside LoRA on the table or the head.

  /// The largest id, plus one.
  [[nodiscard]] std::int64_t end() const;
};

/// As in LoraFactors.
struct StoredFactors {
  LazyTensor a;  ///< [rank, in]
  LazyTensor b;  ///< [out, rank]
  double scale = 1;
  bool on_table = false;
  std::optional<LazyTensor> magnitude;
  std::optional<LazyTensor> bias;

  /// Throws unless they update a matrix that maps `in` to `out`, or so many `experts`' if that is not 0.
  void require_shape(const std::string& module, std::int64_t out, std::int64_t in, std::int64_t experts = 0) const;
};

/// An adapter's tensors, with PEFT's many ways to store a table reduced to one.
struct StoredWeights {
  StoredRows table;
  StoredRows per_layer;
  StoredRows head;
  bool tied = false;          ///< The head is still the table, so `head` is `table`.
  bool head_follows = false;  ///< A head that is a copy of the table has taken the rows of the table.
  std::string head_module;    ///< As the adapter names it, if it does.
  /// PEFT's copies of an encoder's and a decoder's own input tables, by module.
  std::map<std::string, LazyTensor> sides;
  /// Other tensors that stand in for the model's, by name: trained biases, a head's bias, and those of
  /// `modules_to_save`.
  std::map<std::string, LazyTensor> copies;
  bool for_language_model = false;               ///< By its task type.
  Lora lora;                                     ///< Each of `factors` has a rank and a scale of its own.
  bool head_shares_lora = false;                 ///< A tied head's factors are the table's, transposed.
  std::map<std::string, StoredFactors> factors;  ///< By module.
  std::vector<std::string> untargeted;           ///< Modules whose stored LoRA the config switches off.

  /// Checks all but the number of rows, since a base may yet grow.
  StoredWeights(const AdapterFiles& adapter, const BaseTables& base);

  /// Throws, giving both sizes, if a row lies past the table's end.
  void require_rows_within(std::int64_t rows) const;

  /// The LoRA of the input table, or else of the head. Null if it has none.
  [[nodiscard]] const StoredFactors* table_lora(const BaseTables& base) const;
  [[nodiscard]] const StoredFactors* head_lora() const;
};

/// The model that the adapter says it trained on. It may be empty.
std::string stated_base(const AdapterFiles& adapter);

/// The one of a model's `modules` that an adapter calls `module`, or null. Names depend on the release and the class of
/// transformers that loaded the model.
const std::string* own_name(const std::set<std::string>& modules, const std::string& module);

}  // namespace tokengraft
