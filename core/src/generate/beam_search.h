#pragma once

#include "generate/job.h"

namespace tokengraft {

/// For a job whose options have `beams`.
std::vector<Generation> search_beams(const GenerationJob& job);

}  // namespace tokengraft
