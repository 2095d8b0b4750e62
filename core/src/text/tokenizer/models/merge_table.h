#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "text/tokenizer/models/model.h"

namespace tokengraft::tokenizing {

/// BPE's merges, by the ids of their two parts.
class MergeTable {
 public:
  /// A merge's right part loses `prefix_size` bytes in the result.
  MergeTable(const TokenizerSpec& spec, const StringIndex& vocab, std::size_t prefix_size);

  /// Merges neighbours until none can be, the earliest merge first and then the leftmost.
  /// Leaves the result at the start of `tokens`, and returns its length.
  [[nodiscard]] std::size_t apply(std::span<Token> tokens) const;

 private:
  static constexpr std::uint32_t kNever = std::numeric_limits<std::uint32_t>::max();
  static constexpr std::size_t kShortRun = 48;
  static constexpr int kJunctionBits = 20;

  struct Merge {
    std::uint32_t rank = kNever;
    std::int32_t result = kAbsent;
  };
  struct Slot {
    std::uint64_t pair = 0;
    Merge merge;
  };
  /// A token's first and last characters.
  struct Edges {
    std::int32_t first = 0;
    std::int32_t last = 0;
  };

  static std::uint64_t pair_of(std::int32_t left, std::int32_t right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }
  static std::size_t hash(std::uint64_t pair, int bits) { return pair * 0x9E3779B97F4A7C15 >> (64 - bits); }

  [[nodiscard]] std::size_t slot_of(std::uint64_t pair) const;
  [[nodiscard]] Merge find(const Token& left, const Token& right) const {
    return slots_[slot_of(pair_of(left.id, right.id))].merge;
  }
  [[nodiscard]] std::size_t junction(std::int32_t left, std::int32_t right) const {
    return hash(pair_of(edges_[left].last, edges_[right].first), kJunctionBits);
  }
  [[nodiscard]] std::size_t apply_by_scanning(std::span<Token> tokens) const;
  [[nodiscard]] std::size_t apply_with_queue(std::span<Token> tokens) const;

  std::size_t rank_count_;
  int slot_bits_;
  std::vector<Slot> slots_;
  std::vector<Edges> edges_;
  /// Set for each two characters that some merge brings together. Elsewhere a word can be cut before merging.
  std::vector<bool> junctions_;
};

}  // namespace tokengraft::tokenizing
