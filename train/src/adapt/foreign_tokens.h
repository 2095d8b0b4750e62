#pragma once

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"

namespace tokengraft {

/// The tokens of the translations that have a letter of a script in which the sources are not written, such as an
/// English model's few Greek letters. Their rows can change at no cost to the sources' language. Rising.
std::vector<std::int64_t> foreign_tokens(const Checkpoint& model, const DataFiles& translations);

}  // namespace tokengraft
