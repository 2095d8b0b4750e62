#pragma once

#include <cstdint>
#include <string>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/json.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

inline constexpr std::int64_t kMaxSliceLength = 1'000'000;

struct SliceOptions {
  std::int64_t start = 0;  ///< A flat index.
  std::int64_t length = 0;
  bool bits = false;  ///< Count the bits of a U8 tensor, least significant first, instead of its elements.
};

/// Returns [length], in the stored dtype, and reads only those bytes. `name` may be an alias.
at::Tensor read_slice(const Checkpoint& checkpoint, const std::string& name, const SliceOptions& options);

/// A vector's exact values. JSON has no number for "NaN", "Infinity" and "-Infinity", so these are strings.
/// A complex number is a pair.
Json values_json(const at::Tensor& vector);

}  // namespace tokengraft
