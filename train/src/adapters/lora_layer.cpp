#include "adapters/lora_layer.h"

#include <cmath>
#include <functional>
#include <span>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/error.h"

#include "adapters/dropout.h"

namespace tokengraft {
namespace {

using detail::add_matmul;
using detail::matmul_into;
using detail::Tensors;

constexpr std::int64_t kMaxRank = 4096;

at::Tensor columns_of(const at::Tensor& output, const LoraFactors& factors) {
  return output.narrow(1, factors.base.offset, factors.b.size(0));
}

/// A pass with a seed is one that trains, even where it is being run without a graph.
bool drops(const Lora& lora, bool training, std::optional<std::uint64_t> seed) {
  return lora.dropout > 0 && training && (seed || at::GradMode::is_enabled());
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
  const auto options = at::device(base.weight.device()).dtype(dtype);
  const auto in = base.weight.inputs();
  const double bound = 1 / std::sqrt(static_cast<double>(in));
  return {base, at::empty({lora.rank, in}, at::kFloat).uniform_(-bound, bound, generator).to(options),
          at::zeros({base.weight.outputs(), lora.rank}, options)};
}

at::Tensor low_rank_update(const at::Tensor& input, const at::Tensor& a, const at::Tensor& b, const Lora& lora,
                           bool training, const DropoutDraw& draw) {
  const auto kept =
      drops(lora, training, draw.seed) ? input * kept_mask(input, lora.dropout, draw) / (1 - lora.dropout) : input;
  return detail::chosen_linear(detail::chosen_linear(kept, a.to(input.dtype())) * lora.scale(), b.to(input.dtype()));
}

LoraLayer::LoraLayer(std::vector<LoraFactors> factors, Lora lora, std::uint64_t first_stream)
    : factors_(std::move(factors)), lora_(std::move(lora)), first_stream_(first_stream) {
  for (std::size_t i = 0; i < factors_.size(); ++i) {
    register_parameter(concat('a', i), factors_[i].a);
    register_parameter(concat('b', i), factors_[i].b);
  }
}

at::Tensor LoraLayer::forward(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const {
  if (base.is_tuned_for(input.values)) return fused(base, input, pass);

  const auto output = base.forward(input.values);
  DropoutDraw draw{pass.dropout_seed, first_stream_};
  for (const auto& factors : factors_) {
    columns_of(output, factors).add_(low_rank_update(input.values, factors.a, factors.b, lora_, is_training(), draw));
    ++draw.stream;
  }
  return output;
}

/// Without dropout, all the projections' A make one product. Every product with a B adds into the base's result.
at::Tensor LoraLayer::fused(const FrozenLinear& base, const LinearInput& given, const PassOptions& pass) const {
  const auto& input = given.values;
  Tensors inputs{input};
  Tensors as;
  Tensors masks;
  for (const auto& factors : factors_) {
    inputs.insert(inputs.end(), {factors.a, factors.b});
    as.push_back(factors.a);
    if (drops(lora_, is_training(), pass.dropout_seed))
      masks.push_back(kept_mask(input, lora_.dropout, {pass.dropout_seed, first_stream_ + masks.size()}));
  }
  const auto rank = lora_.rank;
  const auto scale = masks.empty() ? lora_.scale() : lora_.scale() / (1 - lora_.dropout);
  at::Tensor output;
  Tensors saved;
  {
    const at::NoGradGuard no_grad;
    output = base.forward(input);
    const auto scaled_a = at::cat(as).mul_(scale).to(input.dtype());
    const auto low = at::empty({input.size(0), scaled_a.size(0)}, input.options());
    if (masks.empty()) matmul_into(low, input, scaled_a.t());
    for (std::int64_t i = 0; i < std::ssize(factors_); ++i) {
      const auto own = low.narrow(1, i * rank, rank);
      if (!masks.empty()) matmul_into(own, input * masks[i], scaled_a.narrow(0, i * rank, rank).t());
      add_matmul(columns_of(output, factors_[i]), own, factors_[i].b.to(input.dtype()).t());
    }
    saved = {given.remake ? given.source : input, scaled_a, low};
  }
  saved.insert(saved.end(), masks.begin(), masks.end());
  const auto self = std::static_pointer_cast<const LoraLayer>(shared_from_this());
  const Step step{base.shared_from_this(), scale, input.requires_grad(), given.remake};
  return detail::with_backward(std::move(output), inputs, std::move(saved),
                               std::bind_front(&LoraLayer::gradients, self, step));
}

Tensors LoraLayer::gradients(const Step& step, const at::Tensor& gradient, const Tensors& saved) const {
  const auto x = step.remake ? step.remake(saved[0]) : saved[0];
  const auto& scaled_a = saved[1];
  const auto& low = saved[2];
  const auto masks = std::span(saved).subspan(3);
  const auto rank = lora_.rank;
  const auto count = std::ssize(factors_);

  Tensors results(1 + 2 * count);
  const auto low_gradient = at::empty_like(low);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto part = columns_of(gradient, factors_[i]);
    matmul_into(low_gradient.narrow(1, i * rank, rank), part, factors_[i].b.to(x.dtype()));
    results[2 + 2 * i] = detail::matmul(low.narrow(1, i * rank, rank).t(), part).t();
  }
  if (step.input_needs_gradient) results[0] = step.base->input_gradient(gradient);
  const auto a_gradient = at::empty_like(scaled_a);
  if (masks.empty()) {
    matmul_into(a_gradient, low_gradient.t(), x);
    if (step.input_needs_gradient) add_matmul(results[0], low_gradient, scaled_a);
  }
  for (std::int64_t i = 0; i < std::ssize(masks); ++i) {
    const auto own = low_gradient.narrow(1, i * rank, rank);
    const auto mask = masks[i].to(x.dtype());
    matmul_into(a_gradient.narrow(0, i * rank, rank), own.t(), x * mask);
    if (step.input_needs_gradient) results[0].addcmul_(detail::matmul(own, scaled_a.narrow(0, i * rank, rank)), mask);
  }
  a_gradient.mul_(step.scale);
  for (std::int64_t i = 0; i < count; ++i) results[1 + 2 * i] = a_gradient.narrow(0, i * rank, rank);
  return results;
}

}  // namespace tokengraft
