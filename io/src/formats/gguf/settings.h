#pragma once

#include <array>
#include <utility>

#include "formats/gguf/architecture.h"
#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// The numbers of generation_config.json, and their names under `general.sampling`.
inline constexpr auto kSamplingKeys = std::to_array<std::pair<const char*, const char*>>(
    {{"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}, {"repetition_penalty", "penalty_repeat"}});

/// Sets the architecture's keys, and adds the tensors that stand for a RoPE scaling.
void set_settings(GgufFile& file, const GgufArchitecture& architecture, const DecoderConfig& model);

}  // namespace tokengraft
