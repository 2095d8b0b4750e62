#pragma once

#include <optional>
#include <string>

#include "formats/gguf/block_types.h"

namespace tokengraft {

/// What storing changed values costs. The norms are squared, so that they add up over tensors.
struct StoredChange {
  BlockType type = BlockType::f32;
  double change = 0;
  double rounding = 0;
  double largest_rounding = 0;
  double lost = 0;  ///< Of `change`: the part of the rounding that points back along it.
  bool rounds_at_random = false;

  /// What to quantise in place of `values`.
  [[nodiscard]] LazyTensor prepared(const LazyTensor& values) const;
};

/// Measures `after`, which has the shape of `before`, in the type `asked`. If none is, finds the narrowest type from
/// `own` upwards whose rounding is within a tenth of the change. Where nothing changed, the type is `own`.
/// `has_other_rows` says that they are some rows of a table, whose others a new type would round again.
StoredChange stored_change(const LazyTensor& before, const LazyTensor& after, BlockType own,
                           std::optional<BlockType> asked, const std::string& name, bool has_other_rows);

}  // namespace tokengraft
