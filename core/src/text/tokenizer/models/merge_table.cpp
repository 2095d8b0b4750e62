#include "text/tokenizer/models/merge_table.h"

#include <algorithm>
#include <array>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/models/merge_queue.h"

namespace tokengraft::tokenizing {

MergeTable::MergeTable(const TokenizerSpec& spec, const StringIndex& vocab, std::size_t prefix_size)
    : rank_count_(spec.merges.size()),
      slot_bits_(std::bit_width(2 * spec.merges.size() + 1)),
      slots_(std::size_t{1} << slot_bits_),
      edges_(spec.id_count()),
      junctions_(std::size_t{1} << kJunctionBits) {
  bool edges_hold = true;  // A merged token has its left part's first character, and its right part's last.
  for (const auto& [text, id, score] : spec.vocab) {
    if (!text.empty())
      edges_[id] = {character_at(text, 0).code, character_at(text, previous_character(text, text.size())).code};
  }
  std::string joined;
  for (std::uint32_t rank = 0; rank < spec.merges.size(); ++rank) {
    const std::string& left = spec.merges[rank].first;
    const std::string& right = spec.merges[rank].second;
    const auto id_of = [&](const std::string& text) {
      const auto id = vocab.find(text);
      if (id != kAbsent) return id;
      fail(ErrorKind::damaged, "tokenizer.json: the merge of ", in_quotes(left), " and ", in_quotes(right),
           " needs the token ", in_quotes(text), ", which is not in the vocabulary.");
    };
    const auto left_id = id_of(left);
    const auto right_id = id_of(right);
    const auto result = id_of(joined.assign(left).append(right, std::min(prefix_size, right.size())));
    const auto pair = pair_of(left_id, right_id);
    slots_[slot_of(pair)] = {pair, {rank, result}};
    junctions_[junction(left_id, right_id)] = true;
    edges_hold &= edges_[result].first == edges_[left_id].first && edges_[result].last == edges_[right_id].last;
  }
  if (!edges_hold) junctions_.assign(junctions_.size(), true);
}

std::size_t MergeTable::slot_of(std::uint64_t pair) const {
  auto at = hash(pair, slot_bits_);
  while (slots_[at].pair != pair && slots_[at].merge.rank != kNever) at = (at + 1) & (slots_.size() - 1);
  return at;
}

std::size_t MergeTable::apply(std::span<Token> tokens) const {
  std::size_t kept = 0;
  for (std::size_t begin = 0, end = 1; begin < tokens.size(); begin = end++) {
    while (end < tokens.size() && junctions_[junction(tokens[end - 1].id, tokens[end].id)]) ++end;
    const auto run = tokens.subspan(begin, end - begin);
    for (const auto& token : run.first(run.size() <= kShortRun ? apply_by_scanning(run) : apply_with_queue(run))) {
      tokens[kept++] = token;
    }
  }
  return kept;
}

std::size_t MergeTable::apply_by_scanning(std::span<Token> tokens) const {
  std::array<Merge, kShortRun> merges;  // Of each token with the next.
  std::size_t count = tokens.size();
  for (std::size_t at = 0; at + 1 < count; ++at) merges[at] = find(tokens[at], tokens[at + 1]);
  while (count > 1) {
    std::size_t best = 0;
    for (std::size_t at = 1; at + 1 < count; ++at) best = merges[at].rank < merges[best].rank ? at : best;
    if (merges[best].rank == kNever) break;
    tokens[best] = {merges[best].result, tokens[best].begin, tokens[best + 1].end};
    --count;
    for (std::size_t at = best + 1; at < count; ++at) {
      tokens[at] = tokens[at + 1];
      merges[at] = merges[at + 1];
    }
    if (best > 0) merges[best - 1] = find(tokens[best - 1], tokens[best]);
    if (best + 1 < count) merges[best] = find(tokens[best], tokens[best + 1]);
  }
  return count;
}

std::size_t MergeTable::apply_with_queue(std::span<Token> tokens) const {
  struct Link {
    std::int32_t previous;
    std::int32_t next;
    Merge merge;  ///< With the next.
  };
  const auto count = static_cast<std::int32_t>(tokens.size());
  std::vector<Link> links(count);
  MergeQueue queue(tokens.size(), rank_count_);
  const auto offer = [&](std::int32_t at) {
    auto& link = links[at];
    link.merge = link.next < count ? find(tokens[at], tokens[link.next]) : Merge{};
    if (link.merge.rank != kNever) queue.push({link.merge.rank, at});
  };
  for (std::int32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at);
  }
  while (const auto entry = queue.pop()) {
    const auto at = entry->position;
    auto& link = links[at];
    if (link.merge.rank != entry->rank) continue;
    tokens[at] = {link.merge.result, tokens[at].begin, tokens[link.next].end};
    links[link.next].merge = {};
    link.next = links[link.next].next;
    if (link.next < count) links[link.next].previous = at;
    if (link.previous >= 0) offer(link.previous);
    offer(at);
  }
  std::size_t kept = 0;
  for (std::int32_t at = 0; at < count; at = links[at].next) tokens[kept++] = tokens[at];
  return kept;
}

}  // namespace tokengraft::tokenizing
