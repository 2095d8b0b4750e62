#pragma once

#include <filesystem>
#include <functional>

#include "tokengraft/train/merge.h"

namespace tokengraft {

/// What to merge with. Where the writer of `target` chooses the types, the sums must reach it unrounded.
MergeOptions options_before_blocks(const Checkpoint& base, const std::filesystem::path& target, MergeOptions options);

/// Writes `merged`, and adds what the file's types cost to the report that `report_on` gives of the file.
MergeReport write_merged_gguf(const Checkpoint& merged, const std::filesystem::path& target,
                              const MergeOptions& options,
                              const std::function<MergeReport(const Checkpoint& written)>& report_on);

}  // namespace tokengraft
