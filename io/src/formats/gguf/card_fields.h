#pragma once

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Sets what the model's card says: its base, its licence and what was done to it. A model with no card gets none.
void set_card_fields(GgufFile& file, const Checkpoint& checkpoint);

}  // namespace tokengraft
