#pragma once

#include <string>

#include "tokengraft/core/error.h"

namespace tokengraft {

/// Says what was done with an input where nothing is wrong, as which files were left out. By default, on stderr.
void notify(const std::string& message);

/// Redirects notices; null silences them. Returns the handler that it replaces.
WarningHandler set_notice_handler(WarningHandler handler);

/// "'a', 'b' and 7 more"
template <class Texts>
std::string some_of(const Texts& texts, std::size_t shown = 5) {
  std::string list;
  std::size_t count = 0;
  for (const auto& text : texts) {
    if (count++ < shown) list += (count == 1 ? "" : ", ") + in_quotes(text);
  }
  return count > shown ? concat(list, " and ", count - shown, " more") : list;
}

}  // namespace tokengraft
