#pragma once

#include <filesystem>
#include <string>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

inline constexpr const char* kIndexFile = "model.safetensors.index.json";

/// The weights that an index file names. Sets `format`, `tensors`, `metadata`, `shard_of`, `bank` and `other_sources`.
Checkpoint open_shards(const std::filesystem::path& index, const OpenOptions& options);

/// The text of the index for a checkpoint whose tensors are stored as `shard_of` says.
std::string shard_index_text(const Checkpoint& checkpoint, const std::map<std::string, std::string>& shard_of);

/// Throws unless `file` is relative and stays inside its folder as written. Symbolic links are not followed, because
/// the Hugging Face cache is made of links that leave the snapshot.
void require_inside_folder(const std::string& file, const std::string& named_by);

}  // namespace tokengraft
