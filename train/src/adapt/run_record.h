#pragma once

#include <filesystem>

#include "tokengraft/core/json.h"

#include "adapt/held_out.h"

namespace tokengraft {

/// What `adapt` found before it trained, kept so that a resumed run need not find it again.
struct RunRecord {
  Json settings;  ///< All that shaped the extended model, by the names that a user knows.
  std::int64_t old_rows = 0;
  VocabEdit::TokenIds added;
  HeldOutScore before;
  HeldOutScore untrained;
  double other_seconds = 0;  ///< Spent before training, and expected after it.

  static bool is_in(const std::filesystem::path& folder);
  static RunRecord read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder, const WriteOptions& options) const;

  /// Throws, naming those that differ.
  void require_settings(const Json& given) const;
};

}  // namespace tokengraft
