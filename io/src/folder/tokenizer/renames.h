#pragma once

#include <map>
#include <string>

#include "tokengraft/core/json.h"

namespace tokengraft {

using Renames = std::map<std::string, std::string>;

/// Throws where a new text could change the template's code.
std::string renamed_in_template(std::string text, const Renames& renames);

/// In the keys of a tokenizer's config that name tokens.
void apply_renames(OrderedJson& config, const Renames& renames);

}  // namespace tokengraft
