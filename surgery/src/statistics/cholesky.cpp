#include "statistics/cholesky.h"

#include <Eigen/Cholesky>

#include "tokengraft/core/error.h"

namespace tokengraft {

void factor_covariance(double* matrix, std::int64_t size) {
  // Eigen reads by columns, so its lower factor is the caller's upper one.
  Eigen::Map<Eigen::MatrixXd> covariance(matrix, size, size);
  const Eigen::ArrayXd variance = covariance.diagonal();
  // Rounding leaves a singular matrix slightly indefinite. Raising each variance by a rounding error's share mends it.
  for (const double share : {1e-14, 1e-12, 1e-10, 1e-8}) {
    covariance.diagonal() = (variance > 0).select(variance * (1 + share), 1.0);
    const Eigen::LLT<Eigen::MatrixXd> factor(covariance);
    if (factor.info() != Eigen::Success) continue;
    covariance = factor.matrixL();
    for (std::int64_t i = 0; i < size; ++i) {
      if (variance[i] <= 0) covariance.row(i).setZero();
    }
    return;
  }
  fail(ErrorKind::damaged, "The table's covariance cannot be factored.");
}

}  // namespace tokengraft
