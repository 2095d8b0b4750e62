#pragma once

#include <string>

#include "tokengraft/io/tokenizer_update.h"

namespace tokengraft {

// transformers 5 rebuilds a tokenizer of a named class from its vocabulary alone. The generic class runs
// tokenizer.json.

/// Whether to name the generic class. Warns where that is needed and will not do.
bool should_leave_class(const std::string& family, const TokenizerUpdate& update, const Checkpoint& checkpoint);

/// Names it, and writes out the old class's defaults.
void leave_class(OrderedJson& config, const std::string& family);

}  // namespace tokengraft
