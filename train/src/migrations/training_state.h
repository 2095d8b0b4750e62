#pragma once

#include "tokengraft/core/json.h"
#include "tokengraft/io/safetensors.h"
#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/trainer.h"

// training_state.safetensors had version 1 in release 0.1, and version 2 in release 0.2.

namespace tokengraft {

/// The plan in a saved state, in today's form. Throws for a version that this release does not know.
Json stored_plan(const Safetensors& state);

/// `state` in today's version, for the run with that adapter and plan to go on from. Refuses one with another plan.
Safetensors upgraded(Safetensors state, const Adapter& adapter, const Json& plan);

/// An epoch of `data`, if an old release read that differently, may end before the step that its run has reached. The
/// budget is then the steps that the run had planned.
void keep_old_budget(TrainerOptions& options, const Safetensors& state, const BatchSource& data);

/// Release 0.2 wrote no record, but the training state beside its adapter has the base's rounding. Refuses a
/// state that cannot be read.
AdapterRecord record_of_saved_run(const std::filesystem::path& folder);

}  // namespace tokengraft
