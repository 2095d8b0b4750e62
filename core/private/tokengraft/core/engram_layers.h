#pragma once

#include <cstdint>
#include <optional>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/engram.h"

namespace tokengraft {

/// Of the addition that runs an Engram module, so that an adapter's stands in for the model's own.
inline constexpr const char* kEngramAddition = "engram";

/// An entry for Decoder::additions that runs `engram`, with a cache or without. It passes over LLoPA's slots.
ResidualAddition as_addition(const Engram& engram);

/// Makes `engram` a part of the model itself, as moth's are: a submodule, and one of the layer's additions.
void install_engram(Decoder& model, std::int64_t layer, const Engram& engram);

std::optional<Engram> installed_engram(const Decoder& model, std::int64_t layer);

}  // namespace tokengraft
