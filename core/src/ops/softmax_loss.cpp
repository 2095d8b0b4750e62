#include "tokengraft/core/detail/softmax_loss.h"

#include <ATen/ATen.h>

#include "ops/cpu/token_kernels.h"
#include "ops/gpu/gpu_kernels.h"
#include "ops/gpu/gpu_module.h"

namespace tokengraft::detail {

at::Tensor log_softmax_in_place(const at::Tensor& logits) {
  auto wide = logits.to(at::promote_types(logits.scalar_type(), at::kFloat));
  return at::log_softmax_out(wide, wide, 1);
}

at::Tensor softmax_loss(at::Tensor& logits, const at::Tensor& targets, bool differentiate, Ops ops) {
  if (ops == Ops::tuned && gpu::has_kernels(logits) && logits.stride(1) == 1)
    return gpu_softmax_loss(logits, targets, differentiate);
  if (suits_kernels(ops, logits)) return cpu_softmax_loss(logits, targets, differentiate);

  logits = log_softmax_in_place(logits);
  const auto places = targets.unsqueeze(1);
  auto losses = logits.gather(1, places).squeeze(1).neg_();
  if (differentiate) logits.exp_().scatter_add_(1, places, at::full_like(places, -1, logits.options()));
  return losses;
}

}  // namespace tokengraft::detail
