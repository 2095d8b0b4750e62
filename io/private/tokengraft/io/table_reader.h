#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/text_input.h"

namespace tokengraft {

// The one reader of CSV and TSV, for records and for lists of tokens. See docs/data.md.

using Cells = std::vector<std::string>;

/// How a table is written, as its first rows show.
struct TableLayout {
  char separator = '\0';          ///< NUL where there is one column, whose cells are whole lines.
  Cells names;                    ///< One for each column. They are empty if no row names the columns.
  std::int64_t first_line = 1;    ///< Of the names, or else of the first row.
  std::int64_t lines_before = 0;  ///< The first row: those of titles and of the names.
  bool has_title = false;
  bool spaced = false;        ///< It was typed with a space after each separator.
  std::vector<Cells> sample;  ///< The first rows that are not blank.

  /// Whether each row of the sample has a cell for each column.
  [[nodiscard]] bool is_even() const;
};

/// Tells a row of names from data: 0 if it names no wanted column, 1 if a row of data might say the same, and 2 if not.
using NameTest = std::function<int(const Cells& row)>;

/// Looks for the row of names, under up to five titles. Takes nothing from `input`.
std::optional<TableLayout> find_named_table(TextInput& input, const NameTest& test);

/// The layout if every row is data. Takes nothing from `input`.
TableLayout unnamed_table(TextInput& input);

struct TableRow {
  Cells cells;  ///< One for each column.
  std::int64_t line = 0;
  bool is_blank = false;  ///< It is written as nothing but separators and spaces.
};

/// Streams a table's rows, quoted as in RFC 4180, or not at all where tabs separate them. A blank row is given only if
/// it stands for empty cells between other rows. Names that joined files repeat are left out.
class TableReader {
 public:
  TableReader(TextInput& input, TableLayout layout);

  std::optional<TableRow> next();

 private:
  std::optional<TableRow> read_row();
  void fit(TableRow& row) const;

  TextInput& input_;
  TableLayout layout_;
  std::optional<bool> quotes_count_;  ///< Nothing while the rows so far read well either way.
  bool blank_lines_are_rows_ = false;
  std::optional<TableRow> held_;  ///< It waits behind `blanks_` blank rows.
  std::int64_t blanks_ = 0;
};

}  // namespace tokengraft
