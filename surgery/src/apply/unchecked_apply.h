#pragma once

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// `apply` without its check of the result, for a step on the way from one broken model to a mended one.
Checkpoint apply_unchecked(const VocabEdit& edit, const Checkpoint& base);

}  // namespace tokengraft
