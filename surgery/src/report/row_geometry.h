#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>

#include "tokengraft/io/bytes.h"

// Both measure rows from `mean`, which every row of a trained table shares, and take one that is not finite for it.

namespace tokengraft {

/// Rows `ids` along their own two principal components: F64 [ids.size(), 2].
at::Tensor project_rows(const LazyTensor& table, const at::Tensor& mean, std::span<const std::int64_t> ids);

struct NearestRows {
  at::Tensor ids;      ///< I64 [queries, count], nearest first.
  at::Tensor cosines;  ///< F32, of that shape.
};

/// For each of `queries` the `count` other rows nearest by cosine, in one pass over the table.
NearestRows nearest_rows(const LazyTensor& table, const at::Tensor& mean, std::span<const std::int64_t> queries,
                         std::int64_t count);

}  // namespace tokengraft
