#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tokengraft/core/string_index.h"

namespace tokengraft::tokenizing {

/// Finds the keys that a text starts with.
class Trie {
 public:
  struct Entry {
    std::string_view key;
    std::int32_t value;
  };

  /// Of equal keys the last counts. An empty key never matches.
  explicit Trie(std::vector<Entry> entries = {});

  [[nodiscard]] bool empty() const { return nodes_.size() == 1; }

  /// Calls `visit(length, value)` for each, the shortest first. `text` must not be empty.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    std::uint32_t node = roots_[static_cast<unsigned char>(text[0])];
    for (std::size_t length = 1; node != 0; ++length) {
      if (nodes_[node].value != kAbsent) visit(length, nodes_[node].value);
      if (length == text.size()) return;
      node = child(nodes_[node], text[length]);
    }
  }

 private:
  struct Node {
    std::uint32_t first_child = 0;
    std::uint32_t child_count = 0;
    std::int32_t value = kAbsent;
  };

  [[nodiscard]] std::uint32_t child(const Node& node, char label) const {
    const auto at = std::string_view(labels_.data() + node.first_child, node.child_count).find(label);
    return at == std::string_view::npos ? 0 : node.first_child + static_cast<std::uint32_t>(at);
  }

  std::vector<Node> nodes_;  ///< Breadth first, so a node's children are neighbours.
  std::string labels_;       ///< The byte that leads to each node.
  std::array<std::uint32_t, 256> roots_{};
};

}  // namespace tokengraft::tokenizing
