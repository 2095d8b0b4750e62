#include <algorithm>
#include <cctype>
#include <span>

#include "tokengraft/io/table_reader.h"
#include "tokengraft/io/without_space.h"

#include "bytes/split_lines.h"
#include "data/row_splitter.h"

namespace tokengraft {
namespace {

constexpr std::size_t kMostTitleRows = 5;
constexpr std::size_t kOpeningRows = 50;

struct OpeningRow {
  Cells cells;
  std::int64_t start = 0;  ///< Its first line, from 0.
  std::int64_t end = 0;

  /// Less the empty cells that a spreadsheet pads a row with.
  [[nodiscard]] std::size_t width() const {
    return cells.rend() - std::find_if_not(cells.rbegin(), cells.rend(), is_blank_cell);
  }
  [[nodiscard]] bool is_spaced() const {
    return cells.size() > 1 &&
           std::all_of(cells.begin() + 1, cells.end(), [](const std::string& cell) { return cell.starts_with(' '); });
  }
};

/// The first rows that are not blank, as one separator cuts them.
struct Opening {
  char separator;
  std::vector<OpeningRow> rows;

  [[nodiscard]] std::size_t first_size() const { return rows.empty() ? 1 : rows.front().cells.size(); }
  [[nodiscard]] bool is_even() const {
    return std::ranges::all_of(rows, [&](const OpeningRow& row) { return row.cells.size() == first_size(); });
  }
};

Opening cut_opening(std::span<const std::string_view> lines, std::int64_t start, char separator) {
  Opening opening{separator};
  while (start < std::ssize(lines) && opening.rows.size() < kOpeningRows) {
    RowSplitter splitter{separator};
    auto end = start + 1;
    // A quote that holds tabs is likelier to be text: see TableReader.
    const bool may_go_on = separator != '\t' || lines[start].find('\t') == std::string_view::npos;
    for (bool ended = splitter.push(lines[start]); !ended && may_go_on && end < std::ssize(lines);)
      ended = splitter.push(lines[end++]);
    if (splitter.quoted || splitter.stray_quote) {
      splitter = {.separator = separator, .quotes_count = false};
      splitter.push(lines[start]);
      end = start + 1;
    }
    OpeningRow row{std::move(splitter.cells), start, end};
    if (row.width() > 0) opening.rows.push_back(std::move(row));
    start = end;
  }
  return opening;
}

/// One for each separator that the file may have, with the likeliest first. Excel's line "sep=;" leaves only one.
std::vector<Opening> openings_of(TextInput& input) {
  const auto lines = split_lines(lines_ahead(input));
  const auto first = std::ranges::find_if_not(lines, is_blank_cell);
  if (first != lines.end()) {
    const auto hint = first->substr(first->starts_with('"') ? 1 : 0);
    if (hint.starts_with("sep=") && hint.size() > 4 && (hint[4] == '\t' || std::ispunct(hint[4] & 0x7F) != 0))
      return {cut_opening(lines, first - lines.begin() + 1, hint[4])};
  }
  std::vector<Opening> openings;
  for (const char separator : std::string_view(input.ending() == ".csv" ? ",;\t|" : "\t,;|"))
    openings.push_back(cut_opening(lines, 0, separator));
  return openings;
}

Cells trimmed_names(Cells names) {
  for (auto& name : names) name = std::string(without_space(name));
  return names;
}

/// Whether the rows above `names` are titles, and not the table's own names and first rows.
bool are_titles(std::span<const OpeningRow> above, const OpeningRow& names) {
  if (above.empty()) return true;
  if (names.width() > 1) {
    return std::ranges::all_of(above, [&](const OpeningRow& row) {
      return row.width() != names.width() || (row.is_spaced() && !names.is_spaced());
    });
  }
  // A title is a phrase, or is set apart.
  const auto& first = above.front();
  return first.cells.front().find_first_of(" :#") != std::string::npos || first.is_spaced() ||
         above.back().end < names.start;
}

TableLayout layout_from(const Opening& opening, std::size_t first_row) {
  TableLayout layout{.separator = opening.separator};
  for (const auto& row : std::span(opening.rows).subspan(first_row)) layout.sample.push_back(row.cells);
  return layout;
}

TableLayout layout_under(const Opening& opening, std::size_t index) {
  const auto& names = opening.rows[index];
  auto layout = layout_from(opening, index + 1);
  layout.names = trimmed_names(names.cells);
  layout.first_line = names.start + 1;
  layout.lines_before = names.end;
  layout.has_title = index > 0;
  layout.spaced = names.is_spaced();
  if (layout.names.size() == 1) layout.separator = kNoSeparator;  // Excel then quotes no separator but its own.
  return layout;
}

}  // namespace

bool TableLayout::is_even() const {
  return std::ranges::all_of(sample, [&](const Cells& row) { return row.size() == names.size(); });
}

std::optional<TableLayout> find_named_table(TextInput& input, const NameTest& test) {
  const auto openings = openings_of(input);
  const auto& widest = *std::ranges::max_element(openings, {}, &Opening::first_size);
  std::optional<TableLayout> best;
  for (const auto& opening : openings) {
    const std::span rows(opening.rows);
    const auto holds_names = [&](std::size_t i) {
      if (i >= rows.size() || i > kMostTitleRows || (rows[i].cells.size() == 1 && &opening != &widest)) return false;
      const int sureness = test(trimmed_names(rows[i].cells));
      return sureness > 1 || (sureness == 1 && are_titles(rows.first(i), rows[i]));
    };
    for (std::size_t i = 0; i <= kMostTitleRows; ++i) {
      if (!holds_names(i)) continue;
      // A title may be one of the names, as "Tokens" is above "token,count".
      const auto has_names_next = [&](const Opening& other) {
        return i + 1 < other.rows.size() && other.rows[i + 1].width() > 1 && !other.rows[i + 1].is_spaced() &&
               test(trimmed_names(other.rows[i + 1].cells)) > 0;
      };
      if (rows[i].width() == 1 && std::ranges::any_of(openings, has_names_next)) continue;
      auto layout = layout_under(opening, i);
      if (!best || layout.first_line < best->first_line ||
          (layout.first_line == best->first_line && layout.names.size() > best->names.size()))
        best = std::move(layout);
      break;
    }
  }
  return best;
}

TableLayout unnamed_table(TextInput& input) {
  const auto openings = openings_of(input);
  // The suffix gives the separator, unless another cuts every row alike and leaves text on both sides.
  const auto even = std::ranges::find_if(openings, [&](const Opening& opening) {
    const auto is_wide = [](const OpeningRow& row) { return row.width() > 1; };
    return opening.is_even() && std::ranges::any_of(opening.rows, is_wide) &&
           (input.ending() != ".tsv" || opening.separator == '\t');
  });
  const auto& opening = even == openings.end() ? openings.front() : *even;
  auto layout = layout_from(opening, 0);
  layout.names.resize(opening.first_size());
  layout.lines_before = opening.rows.empty() ? 0 : opening.rows.front().start;
  layout.first_line = layout.lines_before + 1;
  return layout;
}

}  // namespace tokengraft
