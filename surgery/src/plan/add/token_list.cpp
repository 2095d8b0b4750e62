#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/table_reader.h"
#include "tokengraft/surgery/add_tokens.h"

namespace tokengraft {
namespace {

constexpr std::string_view kBlanks = " \t\n";

/// Where a table or an object has several of these, the first of them holds the token.
constexpr std::array kTokenKeys = {"token", "tokens", "word", "words", "term", "text", "content"};

/// The place of `name` in kTokenKeys, or their number.
std::size_t key_rank(std::string name) {
  std::erase(name, ' ');
  return std::ranges::find(kTokenKeys, lower_case(name)) - kTokenKeys.begin();
}
bool is_token_key(const std::string& name) { return key_rank(name) < kTokenKeys.size(); }
bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == std::string_view::npos; }
bool is_number(const std::string& cell) {
  return cell.find_first_not_of("0123456789.,-+eE% ") == std::string::npos &&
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
  const Json* token = nullptr;
  std::size_t best = kTokenKeys.size();
  for (const auto& member : item.items()) {
    if (!member.value().is_string() || key_rank(member.key()) >= best) continue;
    best = key_rank(member.key());
    token = &member.value();
  }
  if (token != nullptr) return *token;
  fail(ErrorKind::damaged, what, " must be a JSON array of strings, or have a string or a {\"token\"} on each line.");
}

Cells from_json_array(std::string_view text, const std::string& what) {
  const auto list = parse_json(text, what);
  if (!list.is_array()) fail(ErrorKind::damaged, what, " must be a JSON array of strings.");
  Cells tokens;
  for (const auto& item : list) tokens.push_back(token_in(item, what));
  return tokens;
}

Cells from_json_lines(TextInput& input) {
  Cells tokens;
  while (const auto line = input.next_line()) {
    const auto place = input.place(input.line() - 1);
    if (!is_blank(*line)) tokens.push_back(token_in(parse_json(*line, place), place));
  }
  return tokens;
}

/// The columns that hold more than numbers.
std::vector<std::size_t> wordy_columns(const std::vector<Cells>& rows, std::size_t width) {
  std::vector<std::size_t> wordy;
  for (std::size_t i = 0; i < width; ++i) {
    if (!std::ranges::all_of(rows, [&](const Cells& row) { return is_number(row[i]) || is_blank(row[i]); }))
      wordy.push_back(i);
  }
  return wordy;
}

/// The column that is named for tokens, or else the only one that is not of numbers.
std::size_t token_column(const Cells& names, const std::vector<Cells>& rows, const std::string& what) {
  const auto wordy = wordy_columns(rows, names.size());
  const auto rank = [&](std::size_t column) { return key_rank(names[column]); };
  // Beside "word", a column "tokens" may be a count.
  if (const auto best = std::ranges::min_element(wordy, {}, rank); best != wordy.end() && is_token_key(names[*best]))
    return *best;
  if (const auto best = std::ranges::min_element(names, {}, key_rank); is_token_key(*best)) return best - names.begin();
  if (wordy.size() == 1 || names.size() == 1) return wordy.empty() ? 0 : wordy.front();
  fail(ErrorKind::usage, what, " is a table of ", names.size(),
       " columns, and nothing says which holds the tokens. Call that one 'token' in a first row. If each line is one "
       "token, list them in a JSON array.");
}

Cells from_table(TextInput& input, const TableLayout& layout, const std::string& what) {
  TableReader reader(input, layout);
  std::vector<Cells> rows;
  while (auto row = reader.next()) {
    if (!row->is_blank) rows.push_back(std::move(row->cells));
  }
  const auto column = token_column(layout.names, rows, what);
  Cells tokens;
  for (auto& row : rows) {
    if (!row[column].empty()) tokens.push_back(std::move(row[column]));
  }
  return tokens;
}

int names_tokens(const Cells& row) {
  if (std::ranges::none_of(row, is_token_key) || std::ranges::any_of(row, is_number)) return 0;
  return row.size() - std::ranges::count(row, "") == 1 && key_rank(row.front()) < 2 ? 2 : 1;
}

/// Several lone words above "token" are no title: the file lists words, and that is one of them.
bool follows_words(TextInput& input, const TableLayout& layout) {
  const auto text = input.peek(4096);
  const auto above = text.substr(0, text.find(concat('\n', layout.names.front(), '\n')));
  return layout.names.size() == 1 && layout.first_line > 2 && above.find_first_of(" =") == std::string_view::npos &&
         above.find("\n\n") == std::string_view::npos && !above.starts_with('\n') && !above.ends_with('\n');
}

/// A .csv or .tsv is a table. In any other file a separator may be a token's own, as in "1,3-butadiene" or "&amp;", so
/// more must speak for a table: a row of names, tabs in every line, or, unless it is a .txt, a count after every token.
std::optional<TableLayout> token_table(TextInput& input) {
  const auto& ending = input.ending();
  auto named = find_named_table(input, names_tokens);
  if (ending == ".csv" || ending == ".tsv") {
    if (named && !follows_words(input, *named)) return named;
    const auto layout = unnamed_table(input);
    const auto cuts_marker = [](const Cells& row) { return row.front().ends_with('<'); };  // As in <|tool|>.
    if (layout.separator == '|' && std::ranges::any_of(layout.sample, cuts_marker)) return std::nullopt;
    return layout;
  }
  const auto is_full = [](const TableLayout& layout, std::size_t least_rows) {
    return layout.names.size() > 1 && layout.is_even() && layout.sample.size() >= least_rows;
  };
  if (named && (is_full(*named, 1) || named->separator == '\t') &&
      named->names.size() - std::ranges::count(named->names, "") > 1 &&
      (!named->has_title || ending != ".txt" || named->separator == '\t'))
    return named;
  auto layout = unnamed_table(input);
  if (!is_full(layout, 2)) return std::nullopt;
  const auto wordy = wordy_columns(layout.sample, layout.names.size());
  const auto has_count = [](const Cells& row) { return !is_blank(row.front()) && is_number(row.back()); };
  const bool is_counted = wordy == std::vector<std::size_t>{0} && std::ranges::all_of(layout.sample, has_count);
  const bool has_two_cells = std::ranges::all_of(
      layout.sample, [](const Cells& row) { return std::ranges::count(row, "") + 1 < std::ssize(row); });
  if (layout.separator == '\t' ? has_two_cells : is_counted && ending != ".txt") return layout;
  return std::nullopt;
}

Cells from_lines(TextInput& input, const std::string& what) {
  Cells tokens;
  std::int64_t only_spaces = 0;
  while (const auto line = input.next_line()) {
    if (!is_blank(*line)) tokens.emplace_back(*line);
    only_spaces += is_blank(*line) && !line->empty() ? 1 : 0;
  }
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
  const auto text = input.peek(kMaxTextBytes + 1);
  require_text_size(text.size(), path);
  require_utf8(text, what);
  const auto& ending = input.ending();
  if (ending != ".csv" && ending != ".tsv") {
    // Tokens of code, such as [" and ('), open as lists do. In a .txt, a list must close as one too.
    const auto is_list = [&](std::string_view brackets, std::string_view starts) {
      return opens_with(text, brackets[0], starts) &&
             (ending != ".txt" || (text[text.find_last_not_of(kBlanks)] == brackets[1] && text.substr(1, 2) != "\"\n" &&
                                   text.substr(1, 2) != "'\n"));
    };
    if (is_list("[]", "'") || is_list("()", "'\"") || is_list("{}", "'"))
      fail(ErrorKind::damaged, what,
           " looks like a Python list. Write it as a JSON array, with double quotes, or put one token on each line.");
    // "[PAD]" and "[1]" are tokens; a bracket before a quote, a brace or nothing opens an array.
    const bool is_empty_array = opens_with(text, '[', "]") && text.find(']') == text.find_last_not_of(kBlanks);
    if (ending == ".json" || is_list("[]", "\"{") || is_empty_array) return from_json_array(text, what);
    if (ending == ".jsonl" || ending == ".ndjson" || is_list("{}", "\"")) return from_json_lines(input);
  }
  const auto layout = token_table(input);
  return layout ? from_table(input, *layout, what) : from_lines(input, what);
}

}  // namespace tokengraft
