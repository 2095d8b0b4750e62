#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/text_input.h"
#include "tokengraft/surgery/add_tokens.h"

namespace tokengraft {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kBlanks = " \t\n";
constexpr std::size_t kMostTitleRows = 5;
constexpr std::array kTokenKeys = {"token", "tokens", "word", "words", "term", "text", "content"};

bool is_token_key(std::string name) {
  std::erase(name, ' ');
  return std::ranges::count(kTokenKeys, lower_case(name)) > 0;
}
bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == std::string_view::npos; }
bool is_number(const std::string& cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789.-+eE% ") == std::string::npos &&
         cell.find_first_of("0123456789") != std::string::npos;
}

/// Whether the text opens with `bracket`, and the next character that is no blank is one of `next`.
bool opens_with(std::string_view text, char bracket, std::string_view next) {
  const auto first = text.find_first_not_of(kBlanks);
  const auto second = first == std::string_view::npos ? first : text.find_first_not_of(kBlanks, first + 1);
  return second != std::string_view::npos && text[first] == bracket &&
         next.find(text[second]) != std::string_view::npos;
}

/// A string, or an object that has one under a key such as "token".
std::string token_in(const Json& item, const std::string& what) {
  if (item.is_string()) return item;
  for (const auto& member : item.items()) {
    if (item.is_object() && is_token_key(member.key()) && member.value().is_string()) return member.value();
  }
  fail(ErrorKind::damaged, what, " must be a JSON array of strings, or have a string or a {\"token\"} on each line.");
}

Cells from_json(const Cells& lines, const std::string& text, bool by_line, const std::string& what) {
  Cells tokens;
  if (by_line) {
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const auto place = concat(what, " line ", i + 1);
      if (!is_blank(lines[i])) tokens.push_back(token_in(parse_json(lines[i], place), place));
    }
    return tokens;
  }
  const auto list = parse_json(text, what);
  if (!list.is_array()) fail(ErrorKind::damaged, what, " must be a JSON array of strings.");
  for (const auto& item : list) tokens.push_back(token_in(item, what));
  return tokens;
}

/// The column that is named for tokens, or else the only one that is not of numbers. Nothing if the lines are no table
/// with that separator.
std::optional<Cells> token_column(const Cells& lines, char separator, bool named_table, const std::string& what) {
  std::vector<Cells> rows;
  for (const auto& line : lines) {
    auto cells = split_row(line, separator);
    if (!cells) return std::nullopt;
    if (!std::ranges::all_of(*cells, is_blank) && !line.starts_with("sep=")) rows.push_back(std::move(*cells));
  }
  // Titles may stand above the row that names the columns.
  const auto opening = std::span(rows).first(std::min<std::size_t>(rows.size(), named_table ? kMostTitleRows + 1 : 0));
  const auto names = std::ranges::find_if(opening, [](const Cells& row) {
    return row.size() > 1 && std::ranges::any_of(row, is_token_key) && std::ranges::none_of(row, is_number) &&
           std::ranges::none_of(row, is_blank);
  });
  if (names != opening.end()) rows.erase(rows.begin(), rows.begin() + (names - opening.begin()));
  if (rows.empty() || rows.front().size() < 2) return std::nullopt;
  const auto width = rows.front().size();
  auto column = std::ranges::find_if(rows.front(), is_token_key) - rows.front().begin();
  const bool has_title = std::cmp_less(column, width) && (rows.size() == 1 ? named_table : rows[1].size() == width) &&
                         std::ranges::none_of(rows.front(), is_number);
  if (!has_title && std::ranges::any_of(rows, [&](const Cells& row) { return row.size() != width; }))
    return std::nullopt;
  if (!has_title) {
    std::vector<std::int64_t> wordy;
    for (std::size_t i = 0; i < width; ++i) {
      if (!std::ranges::all_of(rows, [&](const Cells& row) { return is_number(row[i]) || is_blank(row[i]); }))
        wordy.push_back(static_cast<std::int64_t>(i));
    }
    // In a plain file a separator may be a token's own, as in "1,000".
    const bool is_clear = wordy.size() == 1 && (named_table || rows.size() > 1);
    if (!is_clear && !named_table && (separator != '\t' || rows.size() < 2)) return std::nullopt;
    if (!is_clear)
      fail(ErrorKind::usage, what, " is a table of ", width,
           " columns, and nothing says which holds the tokens. Call that one 'token' in a first row.");
    column = wordy.front();
  }
  Cells tokens;
  for (auto row = rows.begin() + (has_title ? 1 : 0); row != rows.end(); ++row) {
    if (row->size() != width)
      fail(ErrorKind::damaged, what, " has a row of ", row->size(), " cells under ", width,
           " columns, which starts with ", in_quotes(row->front()), ".");
    if (!(*row)[column].empty()) tokens.push_back((*row)[column]);
  }
  return tokens;
}

Cells from_lines(const Cells& lines, bool named_table, const std::string& what) {
  Cells tokens;
  std::int64_t only_spaces = 0;
  for (const auto& line : lines) {
    const auto cells = named_table ? split_row(line, '\0') : std::nullopt;
    if (!is_blank(line)) tokens.push_back(cells ? cells->front() : line);
    only_spaces += is_blank(line) && !line.empty() ? 1 : 0;
  }
  if (named_table && !tokens.empty() && is_token_key(tokens.front())) tokens.erase(tokens.begin());
  if (tokens.size() == 1 && (tokens[0].find(">, <") != std::string::npos ||
                             tokens[0].find(">,<") != std::string::npos || tokens[0].find("], [") != std::string::npos))
    fail(ErrorKind::usage, what, " lists its tokens on one line, with commas. Put each on a line of its own.");
  if (only_spaces > 0)
    warn(concat(what, ": lines of only spaces count as blank (", only_spaces,
                "). To add such a token, use a JSON array."));
  const auto spaced = std::ranges::find_if(
      tokens, [](const std::string& token) { return token.ends_with(' ') || token.ends_with('\t'); });
  if (spaced != tokens.end())
    warn(concat(what, ": spaces at a line's end belong to its token, as in ", in_quotes(*spaced),
                ". Delete them if they are not meant."));
  return tokens;
}

}  // namespace

std::vector<std::string> read_token_list(const std::filesystem::path& path) {
  const auto what = concat(path);
  if (std::error_code reported_on_opening; std::filesystem::is_regular_file(path, reported_on_opening))
    require_text_size(std::filesystem::file_size(path), path);
  TextInput input(path);
  Cells lines;
  std::string text;
  while (const auto line = input.next_line()) {
    require_text_size(text.size() + line->size(), path);
    (text += lines.emplace_back(*line)) += '\n';
  }
  require_utf8(text, what);
  if (opens_with(text, '[', "'") || opens_with(text, '(', "'\"") || opens_with(text, '{', "'"))
    fail(ErrorKind::damaged, what,
         " looks like a Python list. Write it as a JSON array, with double quotes, or put one token on each line.");
  const auto& ending = input.ending();
  // "[PAD]" and "[1]" are tokens; a bracket before a quote, a brace or nothing opens an array.
  const bool is_array =
      opens_with(text, '[', "\"{") || (opens_with(text, '[', "]") && text.find(']') == text.find_last_not_of(kBlanks));
  const bool by_line =
      !is_array && (ending == ".jsonl" || ending == ".ndjson" || (ending != ".json" && opens_with(text, '{', "\"")));
  if (is_array || by_line || ending == ".json") return from_json(lines, text, by_line, what);
  const bool named_table = ending == ".csv" || ending == ".tsv";
  for (const char separator : ending == ".tsv" ? std::string_view("\t") : std::string_view("\t;,")) {
    if (auto tokens = token_column(lines, separator, named_table, what)) return std::move(*tokens);
  }
  if (ending == ".csv" && std::ranges::any_of(lines, [](const std::string& line) {
        return split_row(line, ',').value_or(Cells(2)).size() > 1;
      }))
    fail(ErrorKind::damaged, what,
         " has rows with different numbers of cells. Give it one column, or call that of the tokens 'token' in a first "
         "row.");
  return from_lines(lines, named_table, what);
}

}  // namespace tokengraft
