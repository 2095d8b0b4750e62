#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/text_input.h"

namespace tokengraft {
namespace {

/// Takes a row a line at a time. A quote counts only at the start of a cell; within one, two quotes stand for one.
struct RowSplitter {
  char separator;
  std::vector<std::string> cells = {""};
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
      } else if (c == '"' && (quoted || starts)) {
        stray_quote = stray_quote || (quoted && next != separator);
        quoted = !quoted;
      } else if (at_start) {
        cells.emplace_back();
      } else {
        cells.back() += c;
      }
    }
    return !quoted;
  }
};

}  // namespace

std::optional<std::vector<std::string>> split_row(std::string_view row, char separator) {
  RowSplitter splitter{separator};
  return splitter.push(row) ? std::optional(std::move(splitter.cells)) : std::nullopt;
}

std::optional<std::vector<std::string>> TextInput::next_row(char separator) {
  const auto first = line_;
  RowSplitter splitter{separator};
  std::size_t bytes = 0;
  while (const auto text = next_line()) {
    require_record_size(bytes += text->size(), first);
    if (!is_utf8(*text)) fail(ErrorKind::damaged, place(line_ - 1), " is not valid UTF-8. Save the file as CSV UTF-8.");
    const bool ended = splitter.push(*text);
    if (splitter.stray_quote) {
      fail(ErrorKind::damaged, place(first),
           " has text after the quote that closes a cell. Put a cell that holds quotes in ",
           "quotes, and double those within it.");
    }
    if (ended) return std::move(splitter.cells);
  }
  if (splitter.quoted) fail(ErrorKind::damaged, place(first), " opens a quote that never closes.");
  return std::nullopt;
}

}  // namespace tokengraft
