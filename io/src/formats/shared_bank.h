#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/core/json.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// What a shard index says of its shared bank.
struct IndexedBank {
  SharedBank bank;
  std::string file;  ///< Holds the bank's tensor.
};

/// Whether `path` is a file that names the format of a shared bank.
bool is_shared_bank_index(const std::filesystem::path& path);

/// Nothing if `index`, whose weight_map has been checked, is an ordinary one. Errors name `what`.
std::optional<IndexedBank> read_shared_bank(const Json& index, const std::string& what);

/// Adds the bank's metadata and aliases to an index that already places its tensor.
void write_shared_bank(const SharedBank& bank, Json& index);

/// Throws unless `file`, with links followed, lies in `folder`, or in the model's entry if `folder` is in the
/// Hugging Face cache.
void require_resolves_inside(const std::filesystem::path& file, const std::filesystem::path& folder);

}  // namespace tokengraft
