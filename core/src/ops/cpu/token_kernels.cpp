#include "ops/cpu/token_kernels.h"

#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"

#include "ops/cpu/row_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

using detail::Tensors;

/// The tokens of [T, d], which have one row each, or of [T, heads, head_dim], which have one a head.
class TokenRows {
 public:
  explicit TokenRows(const at::Tensor& x)
      : first_{x.const_data_ptr<float>(), x.dim() == 3 ? x.size(1) : 1, x.size(-1), x.stride(-2)}, step_(x.stride(0)) {}

  kernels::Rows<const float> operator[](std::int64_t token) const {
    return {first_.data + token * step_, first_.count, first_.width, first_.stride};
  }

 private:
  kernels::Rows<const float> first_;
  std::int64_t step_;
};

/// A new f32 tensor of `shape`, filled by `kernel(token, its rows in the result)`.
template <class Kernel>
at::Tensor fill_tokens(at::IntArrayRef shape, const Kernel& kernel) {
  auto result = at::empty(shape, at::kFloat);
  const auto rows = shape.size() == 3 ? shape[1] : 1;
  const auto width = shape.back();
  float* to = result.data_ptr<float>();
  at::parallel_for(0, shape[0], at::divup(at::internal::GRAIN_SIZE, rows * width), [&](auto begin, auto end) {
    for (auto token = begin; token < end; ++token) {
      kernel(token, kernels::Rows<float>{to + token * rows * width, rows, width, width});
    }
  });
  return result;
}

/// `forward(x, out)` and `backward(x, gradient, out)` take the rows of one token.
template <class Forward, class Backward>
LinearInput kernel_step(const at::Tensor& input, std::int64_t width, const Forward& forward, const Backward& backward) {
  const auto make = [forward, width](const at::Tensor& source) {
    auto shape = source.sizes().vec();
    shape.back() = width;
    const TokenRows x(source);
    return fill_tokens(shape, [&](std::int64_t token, const auto& out) { forward(x[token], out); });
  };
  const auto differentiate = [backward](const at::Tensor& source, const at::Tensor& gradient) {
    const auto dense = gradient.contiguous();
    const TokenRows x(source);
    const TokenRows g(dense);
    return fill_tokens(source.sizes(), [&](std::int64_t token, const auto& out) { backward(x[token], g[token], out); });
  };
  return remade_step(input, make, differentiate);
}

at::Tensor rotated_halves(const at::Tensor& input, const at::Tensor& cosines, const at::Tensor& sines) {
  const auto half = cosines.size(2);
  const float* cos = cosines.const_data_ptr<float>();
  const float* sin = sines.const_data_ptr<float>();
  const TokenRows x(input);
  return fill_tokens(input.sizes(), [&](std::int64_t token, const auto& out) {
    kernels::rotate_halves(x[token], half, cos + token * half, sin + token * half, out);
  });
}

}  // namespace

LinearInput cpu_norm(const at::Tensor& x, const FrozenNorm& norm) {
  const auto how = [weight = norm.weight, bias = norm.bias, epsilon = norm.epsilon, centred = norm.centred] {
    const auto data = [](const at::Tensor& own) { return own.defined() ? own.const_data_ptr<float>() : nullptr; };
    return kernels::Norm{data(weight), data(bias), static_cast<float>(epsilon), centred};
  };
  return kernel_step(
      x, x.size(-1), [=](const auto& from, const auto& out) { kernels::norm(from, how(), out); },
      [=](const auto& from, const auto& gradient, const auto& out) {
        kernels::norm_gradient(from, how(), gradient, out);
      });
}

LinearInput cpu_gelu(const at::Tensor& x) {
  return kernel_step(x, x.size(-1), &kernels::gelu, &kernels::gelu_gradient);
}

LinearInput cpu_swiglu(const at::Tensor& x) {
  return kernel_step(x, x.size(1) / 2, &kernels::swiglu, &kernels::swiglu_gradient);
}

at::Tensor cpu_rope(const at::Tensor& x, const at::Tensor& cosines, const at::Tensor& sines) {
  return detail::with_backward(rotated_halves(x, cosines, sines), {x}, {cosines, sines},
                               [](const at::Tensor& gradient, const Tensors& saved) {
                                 return Tensors{rotated_halves(gradient.contiguous(), saved[0], -saved[1])};
                               });
}

at::Tensor cpu_softmax_loss(const at::Tensor& logits, const at::Tensor& targets, bool differentiate) {
  const auto width = logits.size(1);
  const kernels::Rows<float> rows{logits.data_ptr<float>(), logits.size(0), width, logits.stride(0)};
  const auto labels = targets.accessor<std::int64_t, 1>();
  auto losses = at::empty({rows.count}, at::kFloat);
  float* const to = losses.data_ptr<float>();
  at::parallel_for(0, rows.count, at::divup(at::internal::GRAIN_SIZE, width), [&](auto begin, auto end) {
    for (auto row = begin; row < end; ++row) {
      if (labels[row] < 0 || labels[row] >= width)
        fail(ErrorKind::usage, "Label ", labels[row], " is out of range: the model has ids from 0 to ", width - 1, ".");
      to[row] = kernels::softmax_loss(rows[row], width, labels[row], differentiate);
    }
  });
  return losses;
}

}  // namespace tokengraft
