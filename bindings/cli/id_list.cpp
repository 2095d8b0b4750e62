#include "id_list.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <optional>
#include <sstream>
#include <string_view>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/without_space.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft::cli {
namespace {

std::vector<std::string_view> items_of(std::string_view list) {
  auto rest = without_space(list);
  if (rest.starts_with('[') && rest.ends_with(']')) rest = without_space(rest.substr(1, rest.size() - 2));
  std::vector<std::string_view> items;
  while (!rest.empty()) {
    const auto comma = rest.find(',');
    items.push_back(without_space(rest.substr(0, comma)));
    rest = comma == std::string_view::npos ? "" : rest.substr(comma + 1);
  }
  return items;
}

std::optional<std::int64_t> id_in(std::string_view word) {
  std::int64_t id = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), id);
  return error == std::errc{} && end == word.data() + word.size() && id >= 0 ? std::optional(id) : std::nullopt;
}

/// Of "10-19", or of "7".
std::optional<std::pair<std::int64_t, std::int64_t>> range_in(std::string_view item) {
  const auto dash = item.find('-');
  const auto first = id_in(without_space(item.substr(0, dash)));
  const auto last = dash == std::string_view::npos ? first : id_in(without_space(item.substr(dash + 1)));
  return first && last && *first <= *last ? std::optional(std::pair(*first, *last)) : std::nullopt;
}

}  // namespace

std::vector<std::pair<std::int64_t, std::int64_t>> parse_cycle(const std::string& list) {
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const auto item : items_of(list)) {
    const auto range = range_in(item);
    if (!range)
      fail(ErrorKind::usage, "`cycle` takes rising ranges, as in 100-199,200-299; not ", in_quotes(item), ".");
    ranges.push_back(*range);
  }
  return ranges;
}

std::vector<std::int64_t> parse_ids(const std::string& list, const char* what) {
  std::vector<std::int64_t> ids;
  for (const auto item : items_of(list)) {
    const auto id = id_in(item);
    if (!id) fail(ErrorKind::usage, in_quotes(item), " is not ", what, ". Give whole numbers from 0, as in 12,0,345.");
    ids.push_back(*id);
  }
  return ids;
}

RowList parse_rows(const std::string& list) {
  RowList rows;
  const auto text = lower_case(list);
  for (const auto item : items_of(text)) {
    if (item == "new" || item == "all" || item == "none") {
      (item == "new" ? rows.recorded : item == "all" ? rows.all : rows.none) = true;
      continue;
    }
    const auto range = range_in(item);
    if (!range) {
      fail(ErrorKind::usage, "`rows` takes all, none, or a list of new, ids and rising ranges, as in new,2,10-19; not ",
           in_quotes(item), ".");
    }
    const auto [first, last] = *range;
    if (last - first >= kMaxRows - std::ssize(rows.ids))
      fail(ErrorKind::limit, "`rows` names more than the ", kMaxRows, " rows that a table may have.");
    for (std::int64_t offset = 0; offset <= last - first; ++offset) rows.ids.push_back(first + offset);
  }
  if (rows.none && (rows.recorded || rows.all || !rows.ids.empty()))
    fail(ErrorKind::usage, "`rows=none` goes with no other rows.");
  return rows.all ? RowList{.all = true} : rows;
}

std::vector<std::string> parse_names(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<double> parse_shares(const std::string& list) {
  std::vector<double> shares;
  for (const auto item : items_of(list)) {
    const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), shares.emplace_back());
    if (error != std::errc{} || end != item.data() + item.size())
      fail(ErrorKind::usage, "`mix` takes numbers, as in 3,1; not ", in_quotes(item), ".");
  }
  return shares;
}

}  // namespace tokengraft::cli
