#pragma once

#include <filesystem>
#include <string>

#include "tokengraft/train/adapter_files.h"

// Many GGUF files of tied models hold the table a second time, as the head, often in another type. Such a file runs as
// an untied model, but an adapter of the tied one has no rows for that head, and means it to follow.

namespace tokengraft {

/// Whether `head` is `table` but for rounding. Only a GGUF file is looked into, as a folder's config says what is tied.
bool head_is_copy(const Checkpoint& base, const std::string& table, const std::string& head);

/// Whether the adapter names as its base `file`, or a folder whose head is not tied.
bool trained_untied(const AdapterFiles& adapter, const std::filesystem::path& file);

}  // namespace tokengraft
