#pragma once

#include <algorithm>
#include <string_view>

namespace tokengraft {

/// `text` without the spaces, tabs and line ends around it.
inline std::string_view without_space(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace tokengraft
