#pragma once

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The config of the model that `load_model` would give, after all its refusals, without reading a weight.
DecoderConfig whole_model_config(const Checkpoint& checkpoint);

}  // namespace tokengraft
