#include "objectives/ngram_counts.h"

#include <algorithm>
#include <numeric>

#include "tokengraft/core/interrupt.h"

namespace tokengraft {
namespace {

/// More would take seconds to sort, and a run long enough to gain by them learns from the labels.
constexpr std::size_t kMostLabels = std::size_t{4} << 20;

/// What each count gives up to the shorter context.
constexpr float kDiscount = 0.8F;

}  // namespace

std::vector<NgramCounts::Trigram> NgramCounts::trigrams_of(const Batch& batch) {
  const auto ids = batch.tokens.ids.accessor<std::int64_t, 1>();
  const auto labels = batch.labels.accessor<std::int64_t, 1>();
  std::vector<Trigram> found;
  std::int64_t place = 0;
  for (const auto length : batch.tokens.lengths) {
    for (std::int64_t i = 0; i < length; ++i, ++place) {
      if (labels[place] == kNoLabel) continue;
      found.push_back({static_cast<std::int32_t>(i > 0 ? ids[place - 1] : -1), static_cast<std::int32_t>(ids[place]),
                       static_cast<std::int32_t>(labels[place])});
    }
  }
  return found;
}

std::vector<NgramCounts::Count> NgramCounts::counted(std::vector<Trigram> keys) {
  std::ranges::sort(keys);
  std::vector<Count> counts;
  for (const auto& key : keys) {
    if (counts.empty() || counts.back().key != key) counts.push_back({key, 0});
    ++counts.back().count;
  }
  return counts;
}

NgramCounts::NgramCounts(const BatchSource& data, std::int64_t vocab_size) : unigrams_(vocab_size) {
  std::vector<Trigram> keys;
  const auto order = data.order ? data.order(0) : std::vector<std::int64_t>();
  for (std::int64_t turn = 0; turn < data.size && keys.size() < kMostLabels; ++turn) {
    check_interrupt();
    std::ranges::copy(trigrams_of(data.batch(std::array{order.empty() ? turn : order[turn]})),
                      std::back_inserter(keys));
  }
  trigrams_ = counted(std::move(keys));
  std::vector<Trigram> endings;
  endings.reserve(trigrams_.size());
  for (const auto& trigram : trigrams_) endings.push_back({0, trigram.key[1], trigram.key[2]});
  bigrams_ = counted(std::move(endings));
  for (const auto& bigram : bigrams_) unigrams_.at(bigram.key[2]) += 1 / static_cast<float>(bigrams_.size());
}

float NgramCounts::predict(const Trigram& seen, std::vector<Entry>& entries) const {
  float left = 1;
  bool is_counted = true;  // Whether the place itself is among this level's counts.
  for (const auto& [counts, first] : {std::pair(&trigrams_, seen[0]), {&bigrams_, 0}}) {
    const auto followers = std::ranges::equal_range(
        *counts, std::pair(first, seen[1]), {}, [](const Count& item) { return std::pair(item.key[0], item.key[1]); });
    const auto elsewhere = [&](const Count& item) {
      return item.count - (is_counted && item.key[2] == seen[2] ? 1 : 0);
    };
    const auto total =
        static_cast<float>(std::transform_reduce(followers.begin(), followers.end(), 0, std::plus(), elsewhere));
    float kinds = 0;
    bool is_only_one = false;
    for (const auto& item : followers) {
      if (elsewhere(item) == 0) {
        is_only_one = true;
        continue;
      }
      entries.push_back({item.key[2], left * (static_cast<float>(elsewhere(item)) - kDiscount) / total});
      ++kinds;
    }
    if (total > 0) left *= kDiscount * kinds / total;
    is_counted = is_only_one;
  }
  return left;
}

}  // namespace tokengraft
