#pragma once

#include <cstdint>

#include "ops/cpu/cpu_kernels.h"

// Single-threaded f32 loops that take each row alone. A `_gradient` takes the input x and the gradient of the result,
// and gives that of x.
namespace tokengraft::kernels {

/// An RMS norm, or a layer norm if it is `centred`. The weight and the bias may be null.
struct Norm {
  const float* weight;
  const float* bias;
  float epsilon;
  bool centred;
};

void norm(const Rows<const float>& x, const Norm& how, const Rows<float>& out);
void norm_gradient(const Rows<const float>& x, const Norm& how, const Rows<const float>& gradient,
                   const Rows<float>& out);

/// Turns coordinates i and i + half of every row by one angle for each i, and copies the rest.
void rotate_halves(const Rows<const float>& x, std::int64_t half, const float* cos, const float* sin,
                   const Rows<float>& out);

/// out = silu(gate) * up, where a row of x is gate and then up.
void swiglu(const Rows<const float>& x, const Rows<float>& out);
void swiglu_gradient(const Rows<const float>& x, const Rows<const float>& gradient, const Rows<float>& out);

/// The exact one, with the error function.
void gelu(const Rows<const float>& x, const Rows<float>& out);
void gelu_gradient(const Rows<const float>& x, const Rows<const float>& gradient, const Rows<float>& out);

/// The cross-entropy of a row of logits. With `differentiate`, they become its gradient.
float softmax_loss(float* logits, std::int64_t width, std::int64_t target, bool differentiate);

}  // namespace tokengraft::kernels
