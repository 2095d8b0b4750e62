#include "distill/snippets.h"

#include <algorithm>
#include <unordered_map>

#include "data/seams.h"

namespace tokengraft {
namespace {

/// Counts the snippets that each wanted token is in.
class Coverage {
 public:
  explicit Coverage(const std::vector<std::int64_t>& wanted) {
    for (const auto id : wanted) counts_[id] = 0;
  }

  [[nodiscard]] bool wants(std::int64_t id) const { return counts_.contains(id); }

  /// Counts `snippet`, if it has a token that is in fewer than `quota`.
  bool take(const Snippet& snippet, std::int64_t quota) {
    if (std::ranges::none_of(snippet.new_ids, [&](auto id) { return wants(id) && counts_.at(id) < quota; }))
      return false;
    for (const auto id : snippet.new_ids) {
      if (wants(id)) ++counts_.at(id);
    }
    return true;
  }

 private:
  std::unordered_map<std::int64_t, std::int64_t> counts_;
};

Snippet snippet_of(const Encoding& before, const Encoding& after, std::span<const Seam> seams,
                   const Coverage& coverage) {
  const auto [old_begin, new_begin] = seams.front();
  Snippet snippet{{before.ids.data() + old_begin, before.ids.data() + seams.back().old_count},
                  {after.ids.data() + new_begin, after.ids.data() + seams.back().new_count}};
  const auto first =
      std::ranges::find_if(snippet.new_ids, [&](auto id) { return coverage.wants(id); }) - snippet.new_ids.begin();
  for (const auto& seam : seams.subspan(1)) {
    const auto place = static_cast<std::int64_t>(seam.new_count - new_begin) - 1;
    if (place < first) continue;
    snippet.old_places.push_back(static_cast<std::int64_t>(seam.old_count - old_begin) - 1);
    snippet.new_places.push_back(place);
  }
  return snippet;
}

}  // namespace

std::vector<Snippet> choose_snippets(const Corpus& corpus, const Tokenizer& before, const Tokenizer& after,
                                     const std::vector<std::int64_t>& wanted, const DistillOptions& options) {
  // Memory follows the quota, so it is no more than could be used.
  const auto tokens_in_all = options.snippets * options.snippet_tokens;
  const auto most = std::min(options.snippets_per_token, tokens_in_all / std::ssize(wanted) + 1);
  const auto length = static_cast<std::size_t>(options.snippet_tokens);
  std::vector<Snippet> candidates;
  Coverage found(wanted);
  corpus.for_each_passage([&](const Passage& passage) {
    const auto old_tokens = before.encode_with_spans(passage.text, {.add_special_tokens = false});
    const auto new_tokens = after.encode_with_spans(passage.text, {.add_special_tokens = false});
    const auto seams = find_seams(old_tokens.spans, new_tokens.spans);
    for (std::size_t begin = 0, end = 1; end < seams.size(); ++end) {
      if (seams[end].new_count - seams[begin].new_count < length && end + 1 < seams.size()) continue;
      auto snippet = snippet_of(old_tokens, new_tokens, std::span(seams).subspan(begin, end + 1 - begin), found);
      if (std::max(snippet.old_ids.size(), snippet.new_ids.size()) <= kMostGrowth * length && found.take(snippet, most))
        candidates.push_back(std::move(snippet));
      begin = end;
    }
  });

  std::vector<Snippet> chosen;
  Coverage covered(wanted);
  for (std::int64_t quota = 1; quota <= most; ++quota) {
    for (auto& snippet : candidates) {
      if (std::ssize(chosen) < options.snippets && covered.take(snippet, quota))
        chosen.push_back(std::exchange(snippet, {}));
    }
  }
  return chosen;
}

}  // namespace tokengraft
