#pragma once

#include <memory>
#include <string>

#include "tokengraft/core/progress.h"

namespace tokengraft::cli {

/// The seconds between two lines: 30, or TOKENGRAFT_PROGRESS_SECONDS. With 0, no progress is to be shown in any way.
double progress_seconds();

/// For a log: a plain line on stderr every so many seconds, which begins with `name`. A thread of its own writes them,
/// so that they also come during one long step. With `always`, they come even while no work says how far it is.
std::unique_ptr<ProgressDisplay> progress_lines(const std::string& name, double seconds, bool always);

}  // namespace tokengraft::cli
