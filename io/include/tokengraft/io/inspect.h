#pragma once

#include <string>

#include "tokengraft/core/json.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// What the headers say, under the keys of `tokengraft inspect --json`.
Json inspect(const Checkpoint& checkpoint);

/// The same for people, without the keys that the file does not really have.
std::string describe(const Checkpoint& checkpoint);

}  // namespace tokengraft
