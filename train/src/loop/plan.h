#pragma once

#include "tokengraft/train/trainer.h"

namespace tokengraft {

inline constexpr const char* kStateFile = "training_state.safetensors";
inline constexpr const char* kStateVersion = "3";
inline constexpr const char* kStateName = "The saved training state";

/// See `Trainer::plan`. `adapter` is null in a preview that names nothing to train.
Json plan_of(const Decoder& model, const Adapter* adapter, const DataMix& data, const TrainerOptions& options);

/// Its entry for the rows of a table.
std::string fingerprint_of(const std::optional<TrainedRows>& rows);

/// `saved` in today's version. Refuses a state that a run with this adapter and plan cannot go on from.
Safetensors resumable(const Safetensors& saved, const Adapter& adapter, const Json& plan);

/// Throws, naming each setting of `own` that `saved` has another value for, unless it is one that a resume may change.
void require_same_plan(const Json& saved, const Json& own);
[[noreturn]] void fail_to_resume(const std::string& differences);

}  // namespace tokengraft
