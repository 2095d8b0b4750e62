#pragma once

#include <string>

#include "tokengraft/io/documents.h"

#include "data/fields.h"

namespace tokengraft {

/// "anchor", "positive", a negative's key, or "score". Beside any other form these are no more than labels.
bool is_pair_key(const std::string& key);

Document pair_document(Fields& record);

/// Every pair is learned as a match, so one whose label or score says otherwise is refused.
void require_match(Fields& record);

}  // namespace tokengraft
