#pragma once

#include <string>

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// What an edit does, as a step of a model's card.
std::string describe_edit(const VocabEdit& edit);

}  // namespace tokengraft
