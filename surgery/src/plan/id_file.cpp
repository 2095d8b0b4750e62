#include <algorithm>
#include <charconv>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/surgery/prune.h"

namespace tokengraft {

std::vector<std::int64_t> read_id_list(const std::filesystem::path& path) {
  constexpr std::string_view kSeparators = " \t\r\n,;[]\"";
  const auto content = read_text(path);
  require_utf8(content, concat(path));
  const auto text = without_bom(content);
  std::vector<std::int64_t> ids;
  for (std::size_t at = 0; (at = text.find_first_not_of(kSeparators, at)) != std::string_view::npos;) {
    const auto word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
    if (error != std::errc{} || end != word.data() + word.size() || ids.back() < 0) {
      fail(ErrorKind::damaged, path, " line ", 1 + std::ranges::count(text.substr(0, at), '\n'), ": ", in_quotes(word),
           " is not a token id. List only whole numbers from 0, with no title.");
    }
    at += word.size();
  }
  if (ids.empty()) fail(ErrorKind::usage, path, " lists no ids.");
  return ids;
}

}  // namespace tokengraft
