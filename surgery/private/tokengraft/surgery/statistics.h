#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "tokengraft/surgery/row_init.h"

// Everything here reads its table a block at a time, and throws, naming the row, if it meets NaN or infinity.

namespace tokengraft {

/// The mean of the rows: F64 [d].
at::Tensor mean_row(const RowSource& table);

struct Moments {
  at::Tensor mean;        ///< F64 [d].
  at::Tensor covariance;  ///< F64 [d, d], divided by the number of rows.
};

Moments fit_moments(const RowSource& table);

/// What `cheapest` chooses.
DrawMethod cheapest_method(std::int64_t rows, std::int64_t width, std::int64_t count);

/// Draws from the normal distribution fitted to `table`'s rows. Returns F64 [count, d].
at::Tensor draw_rows(const RowSource& table, std::int64_t count, const DrawOptions& options = {});

/// The same rows, for when they are too many to hold: fits now, and draws them as they are read.
RowSource drawn_rows(const RowSource& table, std::int64_t count, const DrawOptions& options = {});

}  // namespace tokengraft
