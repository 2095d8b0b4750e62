#pragma once

#include <set>

#include "adapt/run_record.h"

namespace tokengraft {

/// Of adapt.json, in releases 0.1 and 0.2.
inline constexpr int kOldAdaptVersion = 1;

/// What an old release's run in `folder` put into `output` beside its model.
std::set<std::string> files_of_old_run(const std::filesystem::path& folder, const std::filesystem::path& output);

/// Today's record of the run in `folder`, which is to go on with the `given` settings and write its model to `output`.
RunRecord upgraded(RunRecord record, const std::filesystem::path& folder, const Json& given,
                   const std::filesystem::path& output);

}  // namespace tokengraft
