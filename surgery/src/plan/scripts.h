#pragma once

#include <string>
#include <vector>

namespace tokengraft {

/// "\p{Greek}\p{Latin}", to put in a character class. Refuses a name that Unicode lacks.
std::string script_properties(const std::vector<std::string>& scripts);

}  // namespace tokengraft
