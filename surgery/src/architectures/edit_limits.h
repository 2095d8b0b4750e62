#pragma once

#include <optional>

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// Throws if the architecture depends on its ids in a way that `edit` would break, and that we cannot follow.
void require_followable(const VocabEdit& edit, const Checkpoint& base);

/// A CLIP that pools at the largest id is told which id that is, so that it pools there after any edit too.
void pin_pooled_id(OrderedJson& config, const Checkpoint& base);

/// Throws if the edited config makes the model count or pool from another place than `before` did.
void require_same_anchors(const VocabEdit& edit, const OrderedJson& before, const OrderedJson& after);

}  // namespace tokengraft
