#include "learn/word_counts.h"

#include <algorithm>
#include <unordered_map>

namespace tokengraft {
namespace {

/// Longer words are counted in parts, which bounds the work of one merge.
constexpr std::size_t kLongestWord = 1024;
/// WordPiece spells the start of a word apart from the rest, so its words stay whole for longer.
constexpr std::size_t kLongestRun = 16384;

/// The length of the first word of `text`.
std::size_t word_size(std::string_view text, const Spelling& spelling) {
  const auto& space = spelling.space;
  auto size = std::min(text.size(), spelling.model == "WordPiece" ? kLongestRun : kLongestWord);
  while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
  if (space.empty()) return size;
  text = text.substr(0, size);
  std::size_t start = 0;
  while (text.substr(start).starts_with(space)) start += space.size();
  return std::max<std::size_t>(1, std::min({size, text.find(space, start), text.find('\n', start)}));
}

}  // namespace

WordCounts count_words(const Passages& corpus, const Tokenizer& tokenizer, const Spelling& spelling) {
  std::unordered_map<std::string, std::int64_t> counts;
  std::string word;
  corpus([&](const Passage& passage) {
    for (const auto& pre_token : tokenizer.pre_tokens(spelling.text_of(passage))) {
      for (std::string_view rest = pre_token; !rest.empty(); rest.remove_prefix(word.size()))
        ++counts[word.assign(rest.substr(0, word_size(rest, spelling)))];
    }
  });
  WordCounts words;
  words.reserve(counts.size());
  while (!counts.empty()) {
    auto node = counts.extract(counts.begin());
    words.emplace_back(std::move(node.key()), node.mapped());
  }
  std::ranges::sort(words);
  return words;
}

}  // namespace tokengraft
