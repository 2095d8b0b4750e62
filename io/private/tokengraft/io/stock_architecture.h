#pragma once

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// `checkpoint` without the model and config classes that its `auto_map` names. It then runs as transformers' own class
/// for its `model_type`, and so does whatever is made of it.
Checkpoint with_stock_architecture(Checkpoint checkpoint);

}  // namespace tokengraft
