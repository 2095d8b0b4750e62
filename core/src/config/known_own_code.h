#pragma once

#include "tokengraft/core/json.h"

namespace tokengraft {

/// Refuses, by name, a well-known model that only code of its own can run, whichever `model_type` it claims.
void refuse_known_own_code(const OrderedJson& config);

}  // namespace tokengraft
