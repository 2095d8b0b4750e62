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
  double other_seconds = 0;            ///< Spent before training, and expected after it.
  std::vector<std::uint32_t> written;  ///< `model_checksum` of each model that the run has written.

  static bool is_in(const std::filesystem::path& folder);
  static RunRecord read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder, const WriteOptions& options) const;

  /// Throws, naming those that differ.
  void require_settings(const Json& given) const;

  /// Throws unless `extended` is `base` with the `added` tokens.
  void require_base(const Checkpoint& base, const Checkpoint& extended) const;

  /// Whether the model in `folder` is one that this run wrote.
  [[nodiscard]] bool wrote(const std::filesystem::path& folder, const Checkpoint& extended) const;
};

/// Where release 0.1 put the report, in the model's folder.
inline constexpr const char* kInnerReportFile = "report.html";

/// Of the weights and the vocabulary.
std::uint32_t model_checksum(const Checkpoint& model);

}  // namespace tokengraft
