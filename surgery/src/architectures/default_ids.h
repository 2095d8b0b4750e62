#pragma once

#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// Writes into `config` each id that it leaves to its class's default, and returns where.
std::vector<OrderedJson::json_pointer> fill_in_default_ids(OrderedJson& config);

}  // namespace tokengraft
