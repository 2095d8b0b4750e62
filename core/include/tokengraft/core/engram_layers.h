#pragma once

#include <cstdint>
#include <optional>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/engram.h"

namespace tokengraft {

/// An entry for Decoder::additions that runs `engram`, with a cache or without. It passes over LLoPA's slots.
ResidualAddition as_addition(const Engram& engram);

/// Makes `engram` a part of the model itself, as moth's are: a submodule, and the layer's addition named "engram".
void install_engram(Decoder& model, std::int64_t layer, const Engram& engram);

std::optional<Engram> installed_engram(const Decoder& model, std::int64_t layer);

/// Runs `engram` at a layer in place of the model's own, if it has one there. An empty module undoes that.
void override_engram(Decoder& model, std::int64_t layer, const Engram& engram);
bool is_engram_overridden(Decoder& model, std::int64_t layer);

}  // namespace tokengraft
