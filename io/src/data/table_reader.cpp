#include "tokengraft/io/table_reader.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "bytes/split_lines.h"
#include "data/row_splitter.h"

namespace tokengraft {
namespace {

bool has_cells(std::string_view line, std::size_t count) {
  return line.empty() || std::cmp_equal(std::ranges::count(line, '\t') + 1, count);
}

/// Many programs write TSV with no quoting, so that a quote in it is text. That shows where each line has all its
/// cells, and quoting would join lines or break its own rules. Nothing if `text` reads well either way.
std::optional<bool> quotes_count_in(std::string_view text, std::size_t columns) {
  RowSplitter splitter{'\t'};
  std::int64_t joined_rows = 0;
  bool is_broken = false;
  bool shows_a_writer = false;
  for (const auto line : split_lines(text)) {
    if (!has_cells(line, columns)) return true;
    const bool goes_on = splitter.quoted;
    const bool ended = splitter.push(line);
    is_broken = is_broken || splitter.stray_quote;
    shows_a_writer = shows_a_writer || (goes_on && line.empty()) || line.find("\"\"") != std::string_view::npos;
    joined_rows += goes_on && ended ? 1 : 0;
    if (ended) splitter = {'\t'};
  }
  if (is_broken) return false;
  if (joined_rows == 0 && !splitter.quoted) return std::nullopt;
  // In one column any line has all its cells, so a writer's habits must decide.
  return columns == 1 && joined_rows > 0 && (joined_rows > 1 || shows_a_writer);
}

/// Python's csv module writes so on Windows, unless it is told not to.
bool is_double_spaced(std::string_view text) {
  const auto lines = split_lines(text);
  const auto both_filled = [](std::string_view a, std::string_view b) { return !a.empty() && !b.empty(); };
  return text.starts_with('\n') && std::ranges::adjacent_find(lines, both_filled) == lines.end();
}

}  // namespace

TableReader::TableReader(TextInput& input, TableLayout layout) : input_(input), layout_(std::move(layout)) {
  for (std::int64_t i = 0; i < layout_.lines_before; ++i) input_.next_line();
  const auto columns = layout_.names.size();
  const bool has_tabs = layout_.separator == '\t' || (columns == 1 && input_.ending() == ".tsv");
  quotes_count_ = has_tabs ? quotes_count_in(lines_ahead(input_), columns) : true;
  blank_lines_are_rows_ = columns == 1 && !is_double_spaced(lines_ahead(input_));
}

std::optional<TableRow> TableReader::read_row() {
  const auto first = input_.line();
  const auto columns = layout_.names.size();
  RowSplitter splitter{layout_.separator, quotes_count_.value_or(true), layout_.spaced};
  std::size_t bytes = 0;
  while (const auto text = input_.next_line()) {
    input_.require_record_size(bytes += text->size() + 1, first);
    if (!is_utf8(*text))
      fail(ErrorKind::damaged, input_.place(input_.line() - 1), " is not valid UTF-8. Save the file as CSV UTF-8.");
    const bool is_blank = text->find_first_not_of(std::string{' ', '\t', layout_.separator}) == std::string_view::npos;
    const bool has_all_cells = has_cells(*text, columns);
    splitter.push(*text);
    if (!quotes_count_ && (splitter.quoted || splitter.stray_quote || (!has_all_cells && !is_blank))) {
      const std::string line(*text);  // Looking ahead moves the text.
      quotes_count_ = quotes_count_in(line + '\n' + std::string(lines_ahead(input_)), columns).value_or(true);
      splitter = {layout_.separator, *quotes_count_, layout_.spaced};
      splitter.push(line);
    }
    if (splitter.stray_quote) {
      fail(ErrorKind::damaged, input_.place(first),
           " has text after the quote that closes a cell. Put a cell that holds quotes in quotes, and double those "
           "within it.");
    }
    if (!splitter.quoted) return TableRow{std::move(splitter.cells), first, is_blank};
  }
  if (splitter.quoted) fail(ErrorKind::damaged, input_.place(first), " opens a quote that never closes.");
  return std::nullopt;
}

void TableReader::fit(TableRow& row) const {
  const auto columns = layout_.names.size();
  auto& cells = row.cells;
  while (cells.size() > columns && cells.back().empty()) cells.pop_back();
  if (cells.size() == columns) return;
  fail(ErrorKind::damaged, input_.place(row.line), " has ", cells.size(), " cells, but there are ", columns,
       " columns. Put a cell that holds the separator or a line end in quotes.");
}

std::optional<TableRow> TableReader::next() {
  const auto columns = layout_.names.size();
  while (!held_) {
    auto row = read_row();
    if (!row) return std::nullopt;
    if (columns > 1 && row->cells == layout_.names && !std::ranges::all_of(row->cells, is_blank_cell)) continue;
    if (row->is_blank) {
      blanks_ += blank_lines_are_rows_ || (columns > 1 && row->cells.size() >= columns) ? 1 : 0;
    } else if (row->cells != Cells{""} || columns == 1) {
      fit(*row);
      held_ = std::move(row);
    }
  }
  if (blanks_ > 0) return TableRow{Cells(columns), held_->line - blanks_--, true};
  return std::exchange(held_, std::nullopt);
}

}  // namespace tokengraft
