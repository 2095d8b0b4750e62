#include "tokengraft/core/frozen_layers.h"

#include "ops/cpu/token_kernels.h"
#include "ops/gpu/gpu_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {

LinearInput FrozenNorm::forward(const at::Tensor& x) const {
  if (widens_for_kernels(ops, x)) return forward(x.to(at::kFloat)).values.to(at::kBFloat16);
  // The kernels give their weight no gradient.
  if (!centred && weight.defined() && needs_gradient(weight))
    return (FrozenNorm{.epsilon = epsilon, .ops = ops}.forward(x.to(weight.dtype())).values * weight).to(x.dtype());
  // Whether gradients are recorded or not, since a checkpointed layer must give the same values twice.
  const auto trains = [&](const at::Tensor& own) { return centred && own.defined() && own.requires_grad(); };
  if (!trains(weight) && !trains(bias) && suits_kernels(ops, x)) return cpu_norm(x, *this);
  if (!centred && suits_gpu_kernels(ops, x)) return gpu_rms_norm(x, weight, epsilon);

  const auto wide = x.to(at::promote_types(x.scalar_type(), at::kFloat));
  const auto normed =
      centred ? at::layer_norm(wide, x.size(-1), weight, bias, epsilon)
              : at::rms_norm(wide, x.size(-1), weight.defined() ? std::optional(weight) : std::nullopt, epsilon);
  return normed.to(x.dtype());
}

}  // namespace tokengraft
