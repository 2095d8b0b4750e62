#pragma once

#include <string_view>
#include <utility>

#include "tokengraft/io/table_reader.h"

namespace tokengraft {

inline constexpr char kNoSeparator = '\0';

/// Takes a row a line at a time. A quote counts only at the start of a cell; within one, two quotes stand for one.
struct RowSplitter {
  char separator;
  bool quotes_count = true;
  bool spaced = false;  ///< A space after a separator belongs to it.
  Cells cells = {""};
  bool quoted = false;
  bool stray_quote = false;  ///< Text follows the quote that closed a cell.

  /// Returns whether the row has ended.
  bool push(std::string_view line) {
    if (quoted) cells.back() += '\n';
    bool at_start = !quoted;
    for (std::size_t at = 0; at < line.size(); ++at) {
      const char c = line[at];
      const char next = at + 1 < line.size() ? line[at + 1] : separator;
      const bool starts = std::exchange(at_start, !quoted && c == separator);
      if (c == '"' && quoted && next == '"') {
        cells.back() += line[++at];
      } else if (c == '"' && quotes_count && (quoted || starts)) {
        stray_quote = stray_quote || (quoted && next != separator);
        quoted = !quoted;
      } else if (at_start) {
        cells.emplace_back();
        if (spaced && next == ' ') ++at;
      } else {
        cells.back() += c;
      }
    }
    return !quoted;
  }
};

inline bool is_blank_cell(std::string_view cell) { return cell.find_first_not_of(" \t") == std::string_view::npos; }

/// The whole lines that come next, up to about a MiB of them.
inline std::string_view lines_ahead(TextInput& input) {
  constexpr std::size_t kBytes = std::size_t{1} << 20;
  const auto text = input.peek(kBytes + 1);
  return text.size() <= kBytes ? text : text.substr(0, std::min(text.rfind('\n', kBytes), kBytes));
}

}  // namespace tokengraft
