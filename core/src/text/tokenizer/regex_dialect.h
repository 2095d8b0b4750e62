#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tokengraft::tokenizing {

/// Respells a regex of Oniguruma's, which `tokenizers` uses, for PCRE2 in multi-line mode.
/// Refuses what would silently mean something else there. `compiles` tries a pattern in PCRE2.
std::string to_pcre2(std::string_view pattern, const std::function<bool(const std::string&)>& compiles);

}  // namespace tokengraft::tokenizing
