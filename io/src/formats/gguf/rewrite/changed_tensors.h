#pragma once

#include <vector>

#include "tokengraft/io/gguf_rewrite.h"

#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Adds the source's tensors to `file`, in their order and as `checkpoint` now has them. Gives the rounding alone.
/// `untrained` says of each id whether its rows are mere starting values, which their table's type is fine enough for.
RewrittenGguf add_changed_tensors(GgufFile& file, const Checkpoint& checkpoint, const std::vector<bool>& untrained,
                                  const ChangedTypes& types);

}  // namespace tokengraft
