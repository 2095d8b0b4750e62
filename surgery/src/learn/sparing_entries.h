#pragma once

#include "learn/extension.h"

namespace tokengraft {

/// Takes out of `extension` the entries that `spared` would use more than seldom, beside their uses in `corpus`, and
/// those that are made of them.
void drop_entries_of(const Passages& spared, const Passages& corpus, const Vocabulary& vocabulary,
                     Extension& extension);

}  // namespace tokengraft
