#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft {

inline constexpr std::int32_t kAbsent = -1;

/// A hash table from strings to numbers from 0, in two allocations. Its keys must total under 4 GiB.
class StringIndex {
 public:
  explicit StringIndex(std::size_t expected = 0);

  /// kAbsent if the key is.
  [[nodiscard]] std::int32_t find(std::string_view key) const { return slots_[slot_of(key, hash_of(key))].value; }

  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != kAbsent; }

  void set(std::string_view key, std::int32_t value);

  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t start = 0;
    std::uint32_t length = 0;
    std::int32_t value = kAbsent;
  };

  static std::uint32_t hash_of(std::string_view key) {
    return static_cast<std::uint32_t>(std::hash<std::string_view>{}(key));
  }

  /// The key's slot, or the free one that it would take.
  [[nodiscard]] std::size_t slot_of(std::string_view key, std::uint32_t hash) const {
    for (std::size_t at = hash;; ++at) {
      at &= slots_.size() - 1;
      const Slot& slot = slots_[at];
      if (slot.value == kAbsent) return at;
      if (slot.hash == hash && std::string_view(keys_.data() + slot.start, slot.length) == key) return at;
    }
  }

  std::vector<Slot> slots_;  ///< A power of two, at most half full.
  std::string keys_;
  std::size_t size_ = 0;
};

}  // namespace tokengraft
