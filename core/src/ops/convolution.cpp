#include "ops/convolution.h"

#include "ops/cpu/cpu_convolution.h"
#include "ops/cpu/token_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

at::Tensor convolve_documents(const at::Tensor& x, const at::Tensor& taps, DocumentPlan& plan, Ops ops) {
  if (widens_for_kernels(ops, x)) return convolve_documents(x.to(at::kFloat), taps, plan, ops).to(x.dtype());
  if (suits_kernels(ops, x) && !needs_gradient(taps)) return cpu_convolve(x, taps, plan.lengths());

  const auto reach = taps.size(0) - 1;
  const auto padded = at::constant_pad_nd(x, {0, 0, reach, 0});
  auto sum = x * taps[reach];
  for (std::int64_t back = 1; back <= reach; ++back)
    sum = sum + padded.narrow(0, reach - back, x.size(0)).masked_fill(plan.depths() < back, 0) * taps[reach - back];
  return sum.to(x.dtype());
}

}  // namespace

at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, DocumentPlan& plan, at::Tensor* history, Ops ops) {
  if (history == nullptr) return convolve_documents(x, taps, plan, ops);
  const auto all = history->defined() ? at::cat({*history, x}) : x;
  *history = all.slice(0, std::max<std::int64_t>(all.size(0) - taps.size(0) + 1, 0)).clone();
  DocumentPlan whole({all.size(0)}, x.device());
  return convolve_documents(all, taps, whole, ops).narrow(0, -x.size(0), x.size(0));
}

}  // namespace tokengraft
