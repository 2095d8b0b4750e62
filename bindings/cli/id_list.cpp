#include "id_list.h"

#include <charconv>
#include <string_view>

#include "tokengraft/core/error.h"

namespace tokengraft::cli {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const auto first = text.find_first_not_of(kBlank);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlank) + 1 - first);
}

}  // namespace

std::vector<std::int64_t> parse_ids(const std::string& list, const char* what) {
  auto rest = trimmed(list);
  if (rest.starts_with('[') && rest.ends_with(']')) rest = trimmed(rest.substr(1, rest.size() - 2));
  std::vector<std::int64_t> ids;
  while (!rest.empty()) {
    const auto comma = rest.find(',');
    const auto word = trimmed(rest.substr(0, comma));
    std::int64_t id = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), id);
    if (error != std::errc{} || end != word.data() + word.size() || id < 0) {
      fail(ErrorKind::usage, in_quotes(word), " is not ", what, ". Give whole numbers from 0, as in 12,0,345.");
    }
    ids.push_back(id);
    rest = comma == std::string_view::npos ? "" : rest.substr(comma + 1);
  }
  return ids;
}

}  // namespace tokengraft::cli
