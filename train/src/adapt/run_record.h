#pragma once

#include <filesystem>

#include "tokengraft/core/json.h"

#include "adapt/held_out.h"
#include "data/model_checksum.h"

namespace tokengraft {

inline constexpr const char* kRunRecordFile = "adapt.json";

/// What `adapt` found before it trained, kept so that a resumed run need not find it again.
struct RunRecord {
  Json settings;  ///< All that shaped the extended model, by the names that a user knows.
  std::int64_t old_rows = 0;
  VocabEdit::TokenIds added;
  HeldOutScore before;
  HeldOutScore untrained;
  double other_seconds = 0;            ///< Spent before training, and expected after it but for further `eval_data`.
  double seconds_per_token = 0;        ///< Of scoring. 0 if the run did not record it.
  std::vector<std::uint32_t> written;  ///< `model_checksum` of each model that the run has written.

  static bool is_in(const std::filesystem::path& folder);
  /// Of any version. `given` are the settings of the run that is to go on, and `output` is its model's folder.
  static RunRecord read(const std::filesystem::path& folder, const Json& given, const std::filesystem::path& output);
  void write(const std::filesystem::path& folder, const WriteOptions& options) const;

  /// Throws unless `extended` is `base` with the `added` tokens.
  void require_base(const Checkpoint& base, const Checkpoint& extended) const;
};

}  // namespace tokengraft
