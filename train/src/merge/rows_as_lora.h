#pragma once

#include "tokengraft/train/merge.h"

namespace tokengraft {

/// `merge` with `MergeOptions::rows_as_lora`.
MergeReport write_rows_as_lora(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                               const MergeOptions& options);

}  // namespace tokengraft
