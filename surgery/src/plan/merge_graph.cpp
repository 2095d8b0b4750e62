#include "plan/merge_graph.h"

#include <algorithm>
#include <unordered_map>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

using Ranks = std::unordered_map<std::int64_t, std::size_t>;

std::int64_t key_of(std::int64_t left, std::int64_t right) { return left * kMaxTokenIds + right; }

/// Merges `symbols` until two are left, or no merge applies.
void merge_to_two(std::vector<std::int64_t>& symbols, const Ranks& ranks,
                  const std::vector<MergeGraph::Merge>& merges) {
  while (symbols.size() > 2) {
    std::pair best{merges.size(), std::size_t{0}};
    for (std::size_t i = 0; i + 1 < symbols.size(); ++i) {
      if (const auto rank = ranks.find(key_of(symbols[i], symbols[i + 1])); rank != ranks.end())
        best = std::min(best, {rank->second, i});
    }
    if (best.first == merges.size()) return;
    symbols[best.second] = merges[best.first].result;
    symbols.erase(symbols.begin() + static_cast<std::ptrdiff_t>(best.second) + 1);
  }
}

}  // namespace

MergeGraph::MergeGraph(const TokenizerSpec& spec, const Spelling& spelling) : parts(spec.id_count(), {kNone, kNone}) {
  const auto ids = entry_ids(spec);
  merges.reserve(spec.merges.size());
  std::vector<bool> ambiguous(parts.size());
  for (const auto& [left, right] : spec.merges) {
    const Merge merge{{ids.find(left), ids.find(right)}, ids.find(spelling.join(left, right))};
    if (std::min({merge.parts[0], merge.parts[1], merge.result}) == kAbsent) {
      fail(ErrorKind::damaged, "The tokenizer merges ", in_quotes(left), " and ", in_quotes(right),
           ", but its vocabulary lacks one of them, or what they make.");
    }
    merges.push_back(merge);
    ambiguous[merge.result] = parts[merge.result][0] != kNone;
    if (!ambiguous[merge.result]) parts[merge.result] = merge.parts;
  }
  if (std::find(ambiguous.begin(), ambiguous.end(), true) == ambiguous.end()) return;
  Ranks ranks(merges.size());
  for (std::size_t rank = 0; rank < merges.size(); ++rank)
    ranks[key_of(merges[rank].parts[0], merges[rank].parts[1])] = rank;
  for (const auto& entry : spec.vocab) {
    if (!ambiguous[entry.id]) continue;
    std::vector<std::int64_t> symbols;
    for (const auto& character : spelling.characters_of_entry(entry.text))
      symbols.push_back(ids.contains(character) ? ids.find(character) : kMaxTokenIds - 1);
    merge_to_two(symbols, ranks, merges);
    if (symbols.size() == 2 && ranks.contains(key_of(symbols[0], symbols[1])))
      parts[entry.id] = {symbols[0], symbols[1]};
  }
}

}  // namespace tokengraft
