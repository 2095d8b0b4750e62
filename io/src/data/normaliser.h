#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/documents.h"

#include "data/fields.h"

namespace tokengraft {

/// Takes from `record` what the form with that key holds: one document, but several for packed ids or a preference.
std::vector<Document> take_documents(Fields& record, const std::string& form, const Columns& columns, bool is_prompt);

/// Data sets often repeat a part of the record under another key, or all of it in a rendering.
void drop_repeats(Fields& record, const Document& document);

}  // namespace tokengraft
