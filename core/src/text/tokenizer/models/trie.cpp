#include "text/tokenizer/models/trie.h"

#include <queue>

namespace tokengraft::tokenizing {

Trie::Trie(std::vector<Entry> entries) : nodes_(1), labels_(1, '\0') {
  std::ranges::stable_sort(entries, {}, &Entry::key);
  /// The entries below a node, which share their first `depth` bytes.
  struct Subtree {
    std::size_t begin;
    std::size_t end;
    std::size_t depth;
  };
  std::queue<Subtree> waiting;
  waiting.push({0, entries.size(), 0});
  for (std::size_t node = 0; !waiting.empty(); ++node, waiting.pop()) {
    auto [at, end, depth] = waiting.front();
    for (; at < end && entries[at].key.size() == depth; ++at) nodes_[node].value = entries[at].value;
    nodes_[node].first_child = static_cast<std::uint32_t>(nodes_.size());
    while (at < end) {
      const auto begin = at;
      const char label = entries[at].key[depth];
      while (at < end && entries[at].key[depth] == label) ++at;
      waiting.push({begin, at, depth + 1});
      nodes_.emplace_back();
      labels_ += label;
      ++nodes_[node].child_count;
    }
  }
  for (std::uint32_t node = 1; node <= nodes_[0].child_count; ++node)
    roots_[static_cast<unsigned char>(labels_[node])] = node;
}

}  // namespace tokengraft::tokenizing
