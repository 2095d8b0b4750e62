#include "adapt/word_alignment.h"

#include <cmath>
#include <numeric>

#include "tokengraft/core/interrupt.h"

namespace tokengraft {
namespace {

constexpr int kAlignmentRounds = 5;

/// A token's weight falls by e to this power, from the same place in the other text to its far end.
constexpr float kPlaceTension = 4;

/// A token of a source that may come from a token of its translation.
struct Candidate {
  std::int32_t link = 0;
  float nearness = 0;
};

/// Numbers the links, and gives each pair's candidates: by the source's token, and within that by the translation's.
std::vector<std::vector<Candidate>> candidates_of(const std::vector<Sentences>& pairs, std::int64_t vocab_size,
                                                  TokenLinks& links) {
  std::vector<std::vector<Candidate>> candidates;
  std::vector<std::vector<std::pair<std::size_t, std::size_t>>> places(vocab_size);
  for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
    const auto& translation = pairs[pair][0];
    candidates.emplace_back(translation.size() * pairs[pair][1].size());
    for (std::size_t i = 0; i < translation.size(); ++i) places[translation[i]].emplace_back(pair, i);
  }
  const auto share_at = [](std::size_t place, std::size_t size) {
    return (static_cast<float>(place) + 0.5F) / static_cast<float>(size);
  };
  std::vector<std::int32_t> last_link(vocab_size, -1);  // By the source's token.
  for (const auto& own : places) {
    const auto start = links.starts.emplace_back(std::ssize(links.sources));
    for (const auto& [pair, i] : own) {
      const auto width = pairs[pair][0].size();
      const auto& source = pairs[pair][1];
      for (std::size_t j = 0; j < source.size(); ++j) {
        auto& link = last_link[source[j]];
        if (link < start) {
          link = static_cast<std::int32_t>(links.sources.size());
          links.sources.push_back(source[j]);
        }
        const float apart = std::abs(share_at(i, width) - share_at(j, source.size()));
        candidates[pair][j * width + i] = {link, std::exp(-kPlaceTension * apart)};
      }
    }
  }
  links.starts.push_back(std::ssize(links.sources));
  return candidates;
}

/// Deals one token of a source out among its candidates.
void count_links(std::span<const Candidate> candidates, const float* chances, float* counts) {
  float total = 0;
  for (const auto& [link, nearness] : candidates) total += chances[link] * nearness;
  for (const auto& [link, nearness] : candidates) counts[link] += chances[link] * nearness / total;
}

}  // namespace

TokenLinks align_tokens(const std::vector<Sentences>& pairs, std::int64_t vocab_size) {
  TokenLinks links;
  const auto candidates = candidates_of(pairs, vocab_size, links);
  auto& chances = links.shares;
  chances.assign(links.sources.size(), 1);
  for (int round = 0; round < kAlignmentRounds; ++round) {
    check_interrupt();
    std::vector<float> counts(chances.size());
    for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
      const auto width = pairs[pair][0].size();
      for (std::span rest(candidates[pair]); !rest.empty(); rest = rest.subspan(width))
        count_links(rest.first(width), chances.data(), counts.data());
    }
    for (std::int64_t token = 0; token < vocab_size; ++token) {
      const auto begin = links.starts[token];
      const auto end = links.starts[token + 1];
      const float total = std::accumulate(counts.begin() + begin, counts.begin() + end, 0.0F);
      for (auto link = begin; link < end; ++link) chances[link] = counts[link] / total;
    }
  }
  return links;
}

}  // namespace tokengraft
