#pragma once

#include <string>

namespace tokengraft {

inline constexpr const char* kEditRecordFile = "tokengraft.json";

/// A GGUF file holds the text of each file that our edits add to a folder under a key: "tokengraft.file.id_map.json".
inline std::string key_of_own_file(const std::string& file) { return "tokengraft.file." + file; }

}  // namespace tokengraft
