#pragma once

#include <vector>

#include "tokengraft/io/documents.h"

#include "data/fields.h"

namespace tokengraft {

/// The documents of a record that has "input_ids", by its labels, masks and positions, whose keys are taken.
std::vector<Document> id_documents(Fields& record);

}  // namespace tokengraft
