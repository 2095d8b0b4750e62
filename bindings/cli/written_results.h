#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/convert.h"
#include "tokengraft/train/embedder.h"
#include "tokengraft/train/merge.h"

// What `merge`, `convert` and `embed` print with --json. Python's functions give the same.
namespace tokengraft::cli {

Json json_of(const MergeReport& report, const std::filesystem::path& output);

/// From the name of a floating-point type or of a quantisation.
void set_dtype(std::optional<DType>& dtype, GgufQuantization& quantization, const std::string& name);
/// The same for `convert`, which also takes int8, for a static model.
void set_dtype(ConvertOptions& options, const std::string& name);
/// f32, f16 or int8.
DType parse_table_dtype(const std::string& name);
Json convert_to_json(const Checkpoint& model, const std::filesystem::path& output, const ConvertOptions& options);

/// `convert` with `base`.
Json convert_adapter_to_json(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& output,
                             const ConvertOptions& options, const std::filesystem::path& new_base);
void require_no_new_base(const std::filesystem::path& new_base);

/// From the two switches.
std::optional<bool> normalize_of(bool normalize, bool no_normalize);

struct EmbedRequest {
  std::vector<std::string> texts;
  DataFiles data;
  std::filesystem::path output;  ///< If it is empty, the result holds the vectors.
  WriteOptions write;
  QuantizeOptions quantize;

  void validate() const;
  [[nodiscard]] Json run(const Embedder& embedder) const;
};

}  // namespace tokengraft::cli
