#include "tokengraft/core/string_index.h"

#include <bit>
#include <utility>

namespace tokengraft {

StringIndex::StringIndex(std::size_t expected) : slots_(std::bit_ceil(2 * expected + 16)) {}

void StringIndex::set(std::string_view key, std::int32_t value) {
  if (2 * size_ >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.value != kAbsent) slots_[slot_of({keys_.data() + slot.start, slot.length}, slot.hash)] = slot;
    }
  }
  const auto hash = hash_of(key);
  Slot& slot = slots_[slot_of(key, hash)];
  if (slot.value == kAbsent) {
    const auto start = static_cast<std::uint32_t>(keys_.size());
    keys_ += key;
    slot = {hash, start, static_cast<std::uint32_t>(key.size())};
    ++size_;
  }
  slot.value = value;
}

}  // namespace tokengraft
