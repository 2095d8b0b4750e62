#pragma once

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// Carries the edit through config.json and generation_config.json: vocabulary sizes, moved ids and new roles.
void edit_configs(const VocabEdit& edit, Checkpoint& checkpoint);

}  // namespace tokengraft
