#pragma once

#include <filesystem>
#include <optional>

#include "tokengraft/train/adapter_files.h"

// Token rows as an LLoPA folder holds them: whole tables, in embeddings.pt.

namespace tokengraft {

/// The model's tables with the adapter's rows in them, and in those rows' dtype. Nothing if no row trains.
std::optional<StoredEmbeddings> trained_tables_of(const Adapter& adapter);

/// Nothing if the file is missing.
std::optional<StoredEmbeddings> read_trained_tables(const std::filesystem::path& folder);

}  // namespace tokengraft
