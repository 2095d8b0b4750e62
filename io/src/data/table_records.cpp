#include <algorithm>
#include <cctype>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "bytes/split_lines.h"
#include "data/forms.h"
#include "data/record_file.h"

namespace tokengraft {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t kHeaderBytes = std::size_t{64} << 10;
constexpr std::size_t kMostTitleRows = 5;
constexpr char kNoSeparator = '\0';

struct Header {
  char separator = ',';
  std::size_t lines_before = 0;
  Cells names;
  bool spaced = false;  ///< It was typed with a space after each separator.
};

Cells trimmed(Cells names) {
  for (auto& name : names) {
    name.erase(0, name.find_first_not_of(' '));
    name.erase(name.find_last_not_of(' ') + 1);
  }
  return names;
}

/// The first of the opening lines that names the columns of a known form, with whichever separator makes it do so.
std::optional<Header> find_header(TextInput& input, const Columns& columns, bool are_prompts) {
  const auto lines = split_lines(input.peek(kHeaderBytes).substr(0, kHeaderBytes));
  std::size_t titles = 0;
  for (std::size_t i = 0; i < lines.size() && titles <= kMostTitleRows; ++i) {
    std::optional<Header> best;
    std::size_t most_filled = 0;
    for (const char separator : {',', ';', '\t', '|'}) {
      const auto names = trimmed(split_row(lines[i], separator).value_or(Cells()));
      most_filled = std::max<std::size_t>(most_filled, names.size() - std::ranges::count(names, ""));
      if (names_a_form(names, columns, are_prompts) && (!best || names.size() > best->names.size()))
        best = {separator, i, names};
    }
    if (best) {
      const auto gaps = std::ranges::count(lines[i], best->separator);
      const auto typed = split_row(lines[i], best->separator).value_or(Cells());
      best->spaced =
          gaps > 0 && std::ranges::count_if(typed, [](const auto& name) { return name.starts_with(' '); }) == gaps;
      return best;
    }
    titles += most_filled > 0 ? 1 : 0;
  }
  return std::nullopt;
}

/// Of a table of no known form, so that its columns can be listed.
Header first_row(TextInput& input) {
  const auto lines = split_lines(input.peek(kHeaderBytes).substr(0, kHeaderBytes));
  Header header;
  while (header.lines_before < lines.size() &&
         (lines[header.lines_before].empty() || lines[header.lines_before].starts_with("sep=")))
    ++header.lines_before;
  if (header.lines_before == lines.size()) return header;
  for (const char separator : {',', ';', '\t'}) {
    const auto names = trimmed(split_row(lines[header.lines_before], separator).value_or(Cells()));
    if (names.size() > header.names.size()) std::tie(header.separator, header.names) = std::tie(separator, names);
  }
  return header;
}

class TableRecords final : public TextRecords {
 public:
  TableRecords(TextInput input, const Columns& columns, bool are_prompts) : TextRecords(std::move(input)) {
    const auto known = find_header(input_, columns, are_prompts);
    header_ = known ? *known : first_row(input_);
    if (!known && !header_.names.empty())
      refuse_unknown_form(header_.names,
                          place(std::int64_t{1} + header_.lines_before) + ", which must name the columns,");
    if (header_.names.size() == 1) header_.separator = kNoSeparator;  // Excel then quotes no separator but its own.
    for (const auto& name : header_.names) {
      if (!name.empty() && std::ranges::count(header_.names, name) > 1)
        fail(ErrorKind::damaged, place(1), " has two columns called ", in_quotes(name), ".");
    }
    for (std::size_t i = 0; i <= header_.lines_before; ++i) input_.next_line();
  }

  std::optional<Record> next() override {
    for (auto line = input_.line(); auto cells = input_.next_row(header_.separator); line = input_.line()) {
      const auto is_blank = [](const std::string& cell) { return cell.find_first_not_of(" \t") == std::string::npos; };
      if (std::ranges::all_of(*cells, is_blank) || *cells == header_.names) continue;  // Joined files repeat the names.
      while (cells->size() > header_.names.size() && cells->back().empty()) cells->pop_back();
      if (cells->size() != header_.names.size()) {
        fail(ErrorKind::damaged, place(line), " has ", cells->size(), " cells, but there are ", header_.names.size(),
             " columns. Put a cell that holds the separator or a line end in quotes.");
      }
      for (std::size_t i = 1; header_.spaced && i < cells->size(); ++i) {
        auto& cell = (*cells)[i];
        if (cell.starts_with(' '))
          cell = split_row(cell.substr(1), kNoSeparator).value_or(Cells{cell.substr(1)}).front();
      }
      Record record{OrderedJson::object(), line};
      for (std::size_t i = 0; i < cells->size(); ++i) record.value[header_.names[i]] = std::move((*cells)[i]);
      return record;
    }
    return std::nullopt;
  }

 private:
  Header header_;
};

}  // namespace

bool starts_like_table(TextInput& input, const Columns& columns) {
  const auto header = find_header(input, columns, /*are_prompts=*/false);
  if (!header || header->lines_before > 0) return false;
  // A line of prose has spaces in its cells, and a lone word is a heading.
  const auto is_name = [](const std::string& name) { return name.find(' ') == std::string::npos; };
  return !columns.empty() || (header->names.size() > 1 && std::ranges::all_of(header->names, is_name));
}

std::unique_ptr<RecordFile> open_table_records(TextInput input, const Columns& columns, bool are_prompts) {
  return std::make_unique<TableRecords>(std::move(input), columns, are_prompts);
}

}  // namespace tokengraft
