#include "ops/cpu/row_kernels.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/cpu/lanes.h"

namespace tokengraft::kernels {
namespace {

template <class Vector>
TOKENGRAFT_INLINE float mean_of(const float* x, std::int64_t width) {
  Vector sums = {};
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count)
                                     TOKENGRAFT_INLINE_LAMBDA { sums += load_tail<Vector>(x + i, count); });
  return sum(sums) / static_cast<float>(width);
}

/// out = (x - shift) * scale. It may be x.
template <class Vector>
TOKENGRAFT_INLINE void shift_and_scale(const float* x, float shift, float scale, std::int64_t width, float* out) {
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    store(out + i, (load_tail<Vector>(x + i, count) - shift) * scale, count);
  });
}

/// Points x at the row less its mean, in `room`, if the norm asks for that. Returns 1 / rms(x).
template <class Vector>
TOKENGRAFT_INLINE float centre(const float*& x, const Norm& how, std::int64_t width, float* room) {
  if (how.centred) {
    shift_and_scale<Vector>(x, mean_of<Vector>(x, width), 1, width, room);
    x = room;
  }
  return 1 / std::sqrt(dot<Vector>(x, x, width) / static_cast<float>(width) + how.epsilon);
}

template <class Vector>
TOKENGRAFT_INLINE void norm_row(const float* x, const Norm how, std::int64_t width, float* out) {
  const float scale = centre<Vector>(x, how, width, out);
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    Vector normed = load_tail<Vector>(x + i, count) * scale;
    if (how.weight != nullptr) normed *= load_tail<Vector>(how.weight + i, count);
    if (how.bias != nullptr) normed += load_tail<Vector>(how.bias + i, count);
    store(out + i, normed, count);
  });
}

/// With g = gradient * weight and s = 1 / rms(x): s (g - x s^2 mean(g x)). A layer norm centres both x and g.
template <class Vector>
TOKENGRAFT_INLINE void norm_gradient_row(const float* x, const Norm how, const float* gradient, std::int64_t width,
                                         float* out) {
  const float scale = centre<Vector>(x, how, width, out);
  const auto weighted = [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    const auto given = load_tail<Vector>(gradient + i, count);
    return how.weight != nullptr ? given * load_tail<Vector>(how.weight + i, count) : given;
  };
  Vector sums = {};
  Vector products = {};
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    const auto g = weighted(i, count);
    sums += g;
    products += g * load_tail<Vector>(x + i, count);
  });
  const float mean = how.centred ? sum(sums) / static_cast<float>(width) : 0;
  const float along = sum(products) * scale * scale / static_cast<float>(width);
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    store(out + i, (weighted(i, count) - mean - load_tail<Vector>(x + i, count) * along) * scale, count);
  });
}

template <class Vector>
TOKENGRAFT_INLINE Vector sigmoid(const Vector& x) {
  return 1.0F / (1.0F + exponential(-x));
}

template <class Vector>
struct Normal {
  Vector below;  ///< The chance of a value below x, to within 10^-7.
  Vector density;
};

/// By Abramowitz and Stegun's formula 26.2.17.
template <class Vector>
TOKENGRAFT_INLINE Normal<Vector> normal_at(const Vector& x) {
  const Vector density =
      softmax_term(x * x * -0.5F) * (std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
  const Vector t = 1.0F / (1.0F + 0.2316419F * larger(x, -x));
  const Vector tail =
      density * t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return {x < 0.0F ? tail : 1.0F - tail, density};
}

/// Calls `step<Vector>(row, first, count)` on each vector of each row.
template <class Step>
void for_each_in_rows(std::int64_t rows, std::int64_t width, const Step& step) {
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    const auto own = step;  // So that no store can be taken to change what it holds.
    for (std::int64_t row = 0; row < rows; ++row) {
      for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count)
                                         TOKENGRAFT_INLINE_LAMBDA { own.template operator()<Vector>(row, i, count); });
    }
  });
}

}  // namespace

void norm(const Rows<const float>& x, const Norm& how, const Rows<float>& out) {
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < x.count; ++row) norm_row<Vector>(x[row], how, x.width, out[row]);
  });
}

void norm_gradient(const Rows<const float>& x, const Norm& how, const Rows<const float>& gradient,
                   const Rows<float>& out) {
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < x.count; ++row)
      norm_gradient_row<Vector>(x[row], how, gradient[row], x.width, out[row]);
  });
}

void rotate_halves(const Rows<const float>& x, std::int64_t half, const float* cos, const float* sin,
                   const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < x.count; ++row) {
      const float* from = x[row];
      float* to = out[row];
#pragma omp simd
      for (std::int64_t i = 0; i < half; ++i) {
        to[i] = from[i] * cos[i] - from[half + i] * sin[i];
        to[half + i] = from[half + i] * cos[i] + from[i] * sin[i];
      }
      std::copy(from + 2 * half, from + x.width, to + 2 * half);
    }
  });
}

void swiglu(const Rows<const float>& x, const Rows<float>& out) {
  for_each_in_rows(out.count, out.width, [=]<class Vector>(auto row, auto i, auto count) TOKENGRAFT_INLINE_LAMBDA {
    const auto gate = load_tail<Vector>(x[row] + i, count);
    store(out[row] + i, gate / (1.0F + exponential(-gate)) * load_tail<Vector>(x[row] + out.width + i, count), count);
  });
}

/// With s = sigmoid(gate), the slope of silu is s (1 + gate (1 - s)).
void swiglu_gradient(const Rows<const float>& x, const Rows<const float>& gradient, const Rows<float>& out) {
  const auto width = gradient.width;
  for_each_in_rows(x.count, width, [=]<class Vector>(auto row, auto i, auto count) TOKENGRAFT_INLINE_LAMBDA {
    const auto gate = load_tail<Vector>(x[row] + i, count);
    const auto s = sigmoid(gate);
    const Vector scaled = load_tail<Vector>(gradient[row] + i, count) * s;
    store(out[row] + i, scaled * load_tail<Vector>(x[row] + width + i, count) * (1.0F + gate * (1.0F - s)), count);
    store(out[row] + width + i, scaled * gate, count);
  });
}

void gelu(const Rows<const float>& x, const Rows<float>& out) {
  for_each_in_rows(x.count, x.width, [=]<class Vector>(auto row, auto i, auto count) TOKENGRAFT_INLINE_LAMBDA {
    const auto given = load_tail<Vector>(x[row] + i, count);
    store(out[row] + i, given * normal_at(given).below, count);
  });
}

void gelu_gradient(const Rows<const float>& x, const Rows<const float>& gradient, const Rows<float>& out) {
  for_each_in_rows(x.count, x.width, [=]<class Vector>(auto row, auto i, auto count) TOKENGRAFT_INLINE_LAMBDA {
    const auto given = load_tail<Vector>(x[row] + i, count);
    const auto normal = normal_at(given);
    store(out[row] + i, (normal.below + given * normal.density) * load_tail<Vector>(gradient[row] + i, count), count);
  });
}

float softmax_loss(float* logits, std::int64_t width, std::int64_t target, bool differentiate) {
  float loss = 0;
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    float* const row = logits;
    const auto whole = width / kLanesOf<Vector> * kLanesOf<Vector>;
    Vector highest = Vector{} + *std::max_element(row + std::min(whole, width - 1), row + width);
    for (std::int64_t i = 0; i < whole; i += kLanesOf<Vector>) highest = larger(highest, load<Vector>(row + i));
    const float largest = maximum(highest);
    const float own = row[target] - largest;
    // Summed in runs, so that a large vocabulary's small terms are not rounded away.
    constexpr std::int64_t kRun = 1024;
    double total = 0;
    for (std::int64_t first = 0; first < whole; first += kRun) {
      Vector sums = {};
      for (auto i = first; i < std::min(first + kRun, whole); i += kLanesOf<Vector>) {
        const Vector terms = softmax_term(load<Vector>(row + i) - largest);
        store(row + i, terms);
        sums += terms;
      }
      total += sum(sums);
    }
    for (auto i = whole; i < width; ++i) total += row[i] = softmax_term(Floats{} + (row[i] - largest))[0];
    loss = static_cast<float>(std::log(total) - own);
    if (!differentiate) return;
    shift_and_scale<Vector>(row, 0, static_cast<float>(1 / total), width, row);
    row[target] -= 1;
  });
  return loss;
}

}  // namespace tokengraft::kernels
