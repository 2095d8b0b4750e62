#pragma once

#include "tokengraft/core/json.h"
#include "tokengraft/io/safetensors.h"
#include "tokengraft/train/adapter_files.h"

// training_state.safetensors had version 1 in release 0.1, and version 2 in release 0.2.

namespace tokengraft {

/// Throws for a version that this release does not know.
bool is_old_state(const Safetensors& state);

/// As much of today's plan as the state recorded.
Json plan_of_old_state(const Safetensors& state);

/// `state` in today's version, for the run with that adapter and plan to go on from. Refuses one with another plan.
Safetensors upgraded(Safetensors state, const Adapter& adapter, const Json& plan);

/// Release 0.2 wrote no record, but the training state beside its adapter has the base's rounding. Refuses a
/// state that cannot be read.
AdapterRecord record_of_saved_run(const std::filesystem::path& folder);

}  // namespace tokengraft
