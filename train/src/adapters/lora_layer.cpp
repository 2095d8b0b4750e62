#include "adapters/lora_layer.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/error.h"

#include "adapters/dropout.h"

namespace tokengraft {
namespace {

using detail::Tensors;

constexpr std::int64_t kMaxRank = 4096;

at::Tensor columns_of(const at::Tensor& output, const LoraFactors& factors) {
  return output.narrow(1, factors.base.offset, factors.b.size(0));
}

bool is_thawed(const Projection& projection) {
  return projection.weight.requires_grad() || (projection.bias.defined() && projection.bias.requires_grad());
}

}  // namespace

double Lora::scale() const {
  const auto size = static_cast<double>(rank);
  return alpha_or_default() / (rank_stabilized ? std::sqrt(size) : size);
}

void validate(const Lora& lora) {
  if (lora.rank < 1 || lora.rank > kMaxRank) {
    fail(ErrorKind::usage, "LoRA's rank must be from 1 to ", kMaxRank, ", not ", lora.rank, ".");
  }
  if (!(lora.alpha_or_default() > 0) || std::isinf(lora.alpha_or_default())) {
    fail(ErrorKind::usage, "LoRA's alpha must be a positive number, not ", lora.alpha_or_default(), ".");
  }
  if (!(lora.dropout >= 0 && lora.dropout < 1)) {
    fail(ErrorKind::usage, "LoRA's dropout must be at least 0 and below 1, not ", lora.dropout, ".");
  }
}

LoraFactors initial_factors(const Projection& base, const Lora& lora, at::ScalarType dtype, at::Generator& generator) {
  const auto options = base.weight.options().dtype(dtype);
  const auto in = base.weight.size(1);
  const double bound = 1 / std::sqrt(static_cast<double>(in));
  return {base, at::empty({lora.rank, in}, at::kFloat).uniform_(-bound, bound, generator).to(options),
          at::zeros({base.weight.size(0), lora.rank}, options)};
}

at::Tensor low_rank_update(const at::Tensor& input, const at::Tensor& a, const at::Tensor& b, const Lora& lora,
                           bool training, std::uint64_t dropout_stream) {
  const bool drops = lora.dropout > 0 && training && is_training_pass();
  const auto kept = drops ? drop(input, lora.dropout, dropout_stream) : input;
  return at::linear(at::linear(kept, a.to(input.dtype())) * lora.scale(), b.to(input.dtype()));
}

LoraLayer::LoraLayer(std::vector<LoraFactors> factors, Lora lora, std::uint64_t first_stream)
    : factors_(std::move(factors)), lora_(std::move(lora)), first_stream_(first_stream) {
  for (std::size_t i = 0; i < factors_.size(); ++i) {
    register_parameter(concat('a', i), factors_[i].a);
    register_parameter(concat('b', i), factors_[i].b);
  }
}

at::Tensor LoraLayer::forward(const FrozenLinear& base, const at::Tensor& input) const {
  const bool drops = lora_.dropout > 0 && is_training() && is_training_pass();
  if (drops || std::ranges::any_of(base.projections(), is_thawed)) return add_updates(base.product(input), input);
  return fused(base, input);
}

at::Tensor LoraLayer::add_updates(const at::Tensor& output, const at::Tensor& input) const {
  auto stream = first_stream_;
  for (const auto& factors : factors_) {
    columns_of(output, factors).add_(low_rank_update(input, factors.a, factors.b, lora_, is_training(), stream++));
  }
  return output;
}

/// All the projections' A make one product, and every other product adds into the base's result.
at::Tensor LoraLayer::fused(const FrozenLinear& base, const at::Tensor& input) const {
  Tensors inputs{input};
  Tensors as;
  for (const auto& factors : factors_) {
    inputs.insert(inputs.end(), {factors.a, factors.b});
    as.push_back(factors.a);
  }
  const auto rank = lora_.rank;
  const auto scale = lora_.scale();
  at::Tensor output;
  at::Tensor scaled_a;
  at::Tensor low;
  {
    const at::NoGradGuard no_grad;
    output = base.product(input);
    scaled_a = at::cat(as).mul_(scale).to(input.dtype());
    low = input.mm(scaled_a.t());
    for (std::int64_t i = 0; i < std::ssize(factors_); ++i) {
      columns_of(output, factors_[i]).addmm_(low.narrow(1, i * rank, rank), factors_[i].b.to(input.dtype()).t());
    }
  }
  const auto self = std::static_pointer_cast<const LoraLayer>(shared_from_this());
  const auto frozen = std::static_pointer_cast<const FrozenLinear>(base.shared_from_this());
  const auto backward = [self, frozen, rank, scale](const at::Tensor& gradient, const Tensors& saved) {
    const auto& x = saved[0];
    const auto count = std::ssize(self->factors_);
    const auto low_gradient = at::zeros_like(saved[2]);
    Tensors results(1 + 2 * count);
    for (std::int64_t i = 0; i < count; ++i) {
      const auto& factors = self->factors_[i];
      const auto part = columns_of(gradient, factors);
      low_gradient.narrow(1, i * rank, rank).addmm_(part, factors.b.to(x.dtype()));
      results[2 + 2 * i] = part.t().mm(saved[2].narrow(1, i * rank, rank));
    }
    const auto a_gradients = low_gradient.t().mm(x);
    for (std::int64_t i = 0; i < count; ++i) results[1 + 2 * i] = a_gradients.narrow(0, i * rank, rank) * scale;
    if (x.requires_grad()) results[0] = frozen->input_gradient(gradient).addmm_(low_gradient, saved[1]);
    return results;
  };
  return detail::with_backward(std::move(output), inputs, {input, scaled_a, low}, backward);
}

}  // namespace tokengraft
