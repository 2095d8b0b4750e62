#pragma once

#include <string>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/surgery/doctor.h"

namespace tokengraft::cli {

Json json_of(const std::vector<Finding>& findings);

/// Each with its remedy, then a line that counts them.
std::string text_of(const std::vector<Finding>& findings);

/// For commands whose result is not the findings themselves.
void warn_of(const std::vector<Finding>& findings);

}  // namespace tokengraft::cli
