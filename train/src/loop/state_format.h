#pragma once

#include <string>

#include "tokengraft/core/json.h"
#include "tokengraft/io/safetensors.h"
#include "tokengraft/train/adapter.h"

// training_state.safetensors: see docs/formats.md.

namespace tokengraft {

inline constexpr const char* kStateVersion = "2";

/// Throws if the state lacks that entry.
std::string entry_of(const Safetensors& state, const char* key);

/// By today's keys, whatever the state's version. Throws for a version that this release does not know.
Json settings_of(const Safetensors& state);

/// `state` in today's version. `adapter` is the one that is to resume it.
Safetensors upgraded(Safetensors state, const Adapter& adapter);

/// The settings that say which model and which parts a run trains.
Json settings_of(const Adapter& adapter);

/// Throws, naming each setting of `own` that `saved` has another value for.
void require_same_settings(const Json& saved, const Json& own);

}  // namespace tokengraft
