#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// A tensor that both checkpoints have, in another dtype or shape or with other values.
struct TensorChange {
  static constexpr std::size_t kListedRows = 1000;

  std::string name;
  std::int64_t changed_row_count = 0;      ///< Among the rows that both have, if their other axes agree.
  std::vector<std::int64_t> changed_rows;  ///< The first kListedRows of them.
};

/// A token whose id differs; -1 where a tokenizer lacks it.
struct TokenChange {
  std::string token;
  std::int64_t id_in_a = -1;
  std::int64_t id_in_b = -1;
};

struct Difference {
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  std::vector<TensorChange> tensors;
  std::vector<TokenChange> tokens;  ///< Compared only if both have a tokenizer.
  bool merges_differ = false;

  [[nodiscard]] bool any() const {
    return !only_in_a.empty() || !only_in_b.empty() || !tensors.empty() || !tokens.empty() || merges_differ;
  }
};

/// Compares tensors bit by bit, or by value where their dtypes differ, in bounded memory.
Difference diff(const Checkpoint& a, const Checkpoint& b);

}  // namespace tokengraft
