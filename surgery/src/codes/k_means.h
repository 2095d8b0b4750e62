#pragma once

#include <cstdint>
#include <functional>

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

// Points are the rows of a contiguous F32 matrix, in random order, around the origin and not far from length 1.
// No result depends on the number of threads.

namespace tokengraft {

/// F32 [at most `size`, d]. `on_progress` is given a share of the work.
at::Tensor k_means(const at::Tensor& points, std::int64_t size, const at::Generator& generator,
                   const std::function<void(double)>& on_progress);

struct NearestCentroids {
  at::Tensor places;  ///< I64 [points].
  double error = 0;   ///< The sum of the squared distances.
};

/// Takes its nearest centroid from each point, in place.
NearestCentroids subtract_nearest(const at::Tensor& points, const at::Tensor& centroids);

}  // namespace tokengraft
