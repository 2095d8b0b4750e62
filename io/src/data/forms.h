#pragma once

#include <set>
#include <string>
#include <vector>

#include "tokengraft/io/documents.h"

namespace tokengraft {

// The one step that brings a record of any form to a Document. No key that bears on the loss is passed over.

/// Whether a table with these columns holds a known form.
bool names_a_form(const std::vector<std::string>& names, const Columns& columns, bool are_prompts);

/// Whether `documents_of` looks at that column at all.
bool bears_on_a_form(const std::string& name, const Columns& columns);

[[noreturn]] void refuse_unknown_form(const std::vector<std::string>& names, const std::string& what);

/// None for a record of weight 0, and several for ids that were packed. Errors name `what`.
/// The keys of `columns` that the record has are added to `found`. A record that has `only_key` gives that alone.
std::vector<Document> documents_of(OrderedJson record, const std::string& what, const Columns& columns,
                                   std::set<std::string>& found,
                                   const std::optional<std::string>& only_key = std::nullopt, bool is_prompt = false);

}  // namespace tokengraft
