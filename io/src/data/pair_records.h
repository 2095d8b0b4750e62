#pragma once

#include <string>

#include "tokengraft/io/documents.h"

#include "data/fields.h"

namespace tokengraft {

/// The key of either text, of a negative or of a score. Beside any other form these are no more than labels.
bool is_pair_key(const std::string& key);

Document pair_document(Fields& record);

/// Of {"sentence1", "sentence2", "score"}.
Document scored_pair_document(Fields& record, bool needs_score);

/// A pair whose anchor is the translation.
Document translation_document(Fields& record);

/// Makes the languages of {"translation": {"en": ..., "de": ...}}, as `datasets` has it, keys of the record.
void spread_languages(OrderedJson& record);

/// Every pair of an anchor is learned as a match, so one whose label or score says otherwise is refused.
void require_match(Fields& record);

}  // namespace tokengraft
