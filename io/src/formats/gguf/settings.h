#pragma once

#include "formats/gguf/architecture.h"
#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Sets the architecture's keys, and adds the tensors that stand for a RoPE scaling.
void set_settings(GgufFile& file, const GgufArchitecture& architecture, const DecoderConfig& model);

}  // namespace tokengraft
