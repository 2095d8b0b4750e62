#include "adapters/dora.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"

namespace tokengraft {
namespace {

/// A row of zeros then has the gain 1, where PEFT's is NaN.
constexpr double kLeastSquare = 1e-30;

at::Tensor summed_squares(const Weight& weight, bool of_columns, at::ScalarType dtype) {
  constexpr std::int64_t kRowsAtOnce = 1024;
  std::vector<at::Tensor> sums;
  for (const auto& ids : at::arange(weight.outputs(), at::device(weight.device()).dtype(at::kLong)).split(kRowsAtOnce))
    sums.push_back(weight.rows(ids).to(dtype).square().sum(of_columns ? 0 : 1));
  return of_columns ? at::stack(sums).sum(0) : at::cat(sums);
}

}  // namespace

DoraGains::DoraGains(const LoraFactors& factors, Ops ops)
    : matrix_({{.module = factors.base.module, .weight = factors.base.weight}}, ops),
      is_table_(factors.kind == LoraKind::table),
      scale_(factors.scale),
      squares_(summed_squares(factors.base.weight, is_table_, factors.a.scalar_type())) {}

at::Tensor DoraGains::frozen_lengths() const { return squares_.clamp_min(kLeastSquare).sqrt(); }

// |w + s b A|^2 = |w|^2 + s b (2 A w + s A A^T b^T), for a row w of W and b of B.
at::Tensor DoraGains::lengths(const at::Tensor& a, const at::Tensor& b) const {
  const auto across = is_table_ ? matrix_.input_gradient(a.contiguous()) : matrix_.forward(a.contiguous());
  const auto growth = at::addmm(across.t(), b, a.mm(a.t()), 2, scale_).mul_(b).sum(1);
  return squares_.add(growth, scale_).clamp_min_(kLeastSquare).sqrt_();
}

at::Tensor DoraGains::of(const at::Tensor& magnitude, const at::Tensor& a, const at::Tensor& b) const {
  // On a GPU a comparison would wait for the device.
  if (!a.is_cpu()) return magnitude / lengths(a.detach(), b.detach());
  const std::scoped_lock lock(last_.mutex);
  const auto kernel = detail::ProductChoice::counted(0);
  if (!last_.lengths.defined() || last_.kernel != kernel || !last_.b.equal(b) || !last_.a.equal(a)) {
    // What was made in inference mode could not serve a later pass that trains.
    const c10::InferenceMode outside(false);
    const at::NoGradGuard no_grad;
    last_.lengths = lengths(a.detach(), b.detach());
    last_.a = a.detach().clone();
    last_.b = b.detach().clone();
    last_.kernel = kernel;
  }
  return magnitude / last_.lengths;
}

}  // namespace tokengraft
