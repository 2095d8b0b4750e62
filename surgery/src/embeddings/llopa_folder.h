#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/io/pt.h"

namespace tokengraft {

/// The keys of embeddings.pt.
inline constexpr const char* kEmbeddingsInputKey = "input_embeddings";
inline constexpr const char* kEmbeddingsHeadKey = "lm_head";
inline constexpr const char* kEmbeddingsBiasKey = "lm_head_bias";
inline constexpr const char* kEmbeddingsIdsKey = "trained_ids";

/// Writes one .pt file, and backbone.json unless `backbone` is empty. If either is refused, neither is written.
void save_in_llopa_folder(const std::filesystem::path& file, PtValue::Dict content, const std::string& backbone,
                          const WriteOptions& options);

/// The dict in one .pt file; nothing if the file is missing.
std::optional<PtValue> open_in_llopa_folder(const std::filesystem::path& file);

/// `value` as a floating-point tensor of that rank.
LazyTensor float_tensor(const PtValue& value, std::size_t rank, const std::string& what);

/// Casts as it is read. NaN, infinity or overflow is then an error that names the row.
LazyTensor finite_as(const LazyTensor& tensor, DType dtype, const std::string& what);

}  // namespace tokengraft
