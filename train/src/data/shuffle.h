#pragma once

#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "data/fingerprint.h"

namespace tokengraft {

/// std::shuffle differs between standard libraries.
template <class Items>
void shuffle_items(Items& items, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  for (auto left = items.size(); left > 1; --left) std::swap(items[left - 1], items[random() % left]);
}

/// Every number below `size`, shuffled by `seed` and `epoch` alone.
inline std::vector<std::int64_t> epoch_order(std::int64_t size, std::uint64_t seed, std::int64_t epoch) {
  std::vector<std::int64_t> items(size);
  std::iota(items.begin(), items.end(), 0);
  shuffle_items(items, Fingerprint().add(seed).add(epoch).value);
  return items;
}

}  // namespace tokengraft
