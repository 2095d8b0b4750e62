#pragma once

#include "tokengraft/surgery/extend.h"

#include "learn/passages.h"

namespace tokengraft {

TokenStats passage_stats(const TokenizerSpec& spec, const Passages& passages);

}  // namespace tokengraft
