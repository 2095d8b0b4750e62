#pragma once

#include <cstdint>

namespace tokengraft {

/// Overwrites a symmetric positive semi-definite matrix S, [size, size] and row-major, with an upper triangle U such
/// that U^T U = S to within rounding. S may be singular.
void factor_covariance(double* matrix, std::int64_t size);

}  // namespace tokengraft
