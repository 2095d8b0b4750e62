#pragma once

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Throws, naming it as the teacher, unless it is a decoder that we run.
void require_teacher(const Checkpoint& teacher);

}  // namespace tokengraft
