#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "tokengraft/core/llopa.h"

namespace tokengraft {

inline constexpr const char* kTriInfoFile = "tri_info.txt";

/// An LLoPA folder's settings.
struct TriInfo {
  std::optional<std::int64_t> lower_k;
  std::optional<SystemPrefill> system_prefill;
  /// The files of weights that belong to the adapter. Unset, as other programs leave it: all that are there.
  std::optional<std::set<std::string>> files;

  /// Refuses, by name, a setting that we lack.
  static TriInfo read(const std::filesystem::path& file);

  /// `files` alone, whatever else the file sets.
  static std::optional<std::set<std::string>> files_in(const std::filesystem::path& file);

  [[nodiscard]] std::string text() const;
};

}  // namespace tokengraft
