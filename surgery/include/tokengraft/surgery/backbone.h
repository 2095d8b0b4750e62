#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/io/output.h"

namespace tokengraft {

inline constexpr const char* kBackboneFile = "backbone.json";

Bytes backbone_bytes(const std::string& name);

/// Writes `folder`/backbone.json, which names the model that an LLoPA folder belongs to. Writes nothing, and returns
/// false, for an empty name. A file that already names this model is left as it is, even without `force`.
bool write_backbone(const std::filesystem::path& folder, const std::string& name, const WriteOptions& options = {});

/// Nothing for a missing file or an empty name. A damaged file is an error.
std::optional<std::string> read_backbone(const std::filesystem::path& folder);

}  // namespace tokengraft
