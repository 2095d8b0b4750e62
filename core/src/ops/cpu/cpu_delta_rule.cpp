// With a the decay and b the strength, a token does: S *= a; r = v - S^T k; u = b r; S += k u^T; o = S^T q.
// The gradient G of S runs backwards: G += q do^T; du = G^T k; dv = b du; G -= k dv^T; G *= a.
// Then dq = S do, and dk = G u - S dv with S as it was before its update.
//
// Columns of S do not meet, so a strip of them stays in the first cache for a whole document. Products with its rows
// are products with the columns of its transpose, which is built again once u and dv are known.

#include "ops/cpu/cpu_delta_rule.h"

#include <algorithm>
#include <array>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/lanes.h"
#include "ops/cpu/token_kernels.h"

namespace tokengraft {
namespace {

using detail::Tensors;
using kernels::Floats;

/// A strip's share of one row.
template <class Vector, int Count>
struct Piece {
  static constexpr std::int64_t kWidth = Count * sizeof(Vector) / sizeof(float);
  alignas(sizeof(Vector)) Vector parts[Count] = {};

  TOKENGRAFT_INLINE static Piece of(const float* from, std::int64_t width) {
    Piece piece;
    width == kWidth ? std::memcpy(piece.parts, from, sizeof parts)
                    : std::memcpy(piece.parts, from, width * sizeof(float));
    return piece;
  }
  TOKENGRAFT_INLINE void store(float* to, std::int64_t width) const {
    const Piece copy = *this;  // So that this one can stay in registers.
    std::memcpy(to, copy.parts, width * sizeof(float));
  }
  TOKENGRAFT_INLINE Piece operator*(float factor) const {
    Piece product;
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) product.parts[i] = parts[i] * factor;
    return product;
  }
  TOKENGRAFT_INLINE void add(float factor, const Piece& other) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) parts[i] += factor * other.parts[i];
  }
};

/// One head's rows of a contiguous [T, heads] or [T, heads, size].
struct Head {
  Head(const at::Tensor& x, std::int64_t head, std::int64_t heads)
      : data(x.defined() ? x.data_ptr<float>() + head / (heads / x.size(1)) * x.stride(1) : nullptr),
        stride(x.defined() ? x.stride(0) : 0) {}

  float* operator[](std::int64_t token) const { return data + token * stride; }

  float* data;
  std::int64_t stride;
};

/// Tokens [begin, end) of one head, and the columns [first, first + width) of a matrix with `rows`.
struct Strip {
  std::int64_t head, begin, end, rows, first, width;
};

/// Calls `run(strip, matrix)` for the strips of each head and document, where `matrix` is zeros, a piece for each row.
template <class Piece, class Run, class Launch>
void run_strips(std::int64_t heads, std::span<const std::int64_t> lengths, std::int64_t rows, std::int64_t columns,
                const Run& run, const Launch& launch) {
  const auto strips = at::divup(columns, Piece::kWidth);
  at::parallel_for(0, heads * strips, 1, [&](std::int64_t first_task, std::int64_t last_task) {
    std::vector<Piece> matrix;
    for (auto task = first_task; task < last_task; ++task) {
      const auto first = task % strips * Piece::kWidth;
      Strip strip{task / strips, 0, 0, rows, first, std::min(Piece::kWidth, columns - first)};
      for (const auto length : lengths) {
        strip.begin = std::exchange(strip.end, strip.end + length);
        matrix.assign(rows, {});
        launch([&]() TOKENGRAFT_INLINE_LAMBDA { run(strip, matrix.data()); });
      }
    }
  });
}

template <class Run>
void for_each_strip(std::int64_t heads, std::span<const std::int64_t> lengths, std::int64_t rows, std::int64_t columns,
                    const Run& run) {
#ifdef __x86_64__
  using Wide = float __attribute__((vector_size(64)));
  if (kernels::instruction_set() == kernels::InstructionSet::avx512)
    return run_strips<Piece<Wide, 4>>(heads, lengths, rows, columns, run,
                                      [](const auto& body) { kernels::run_with_avx512(body); });
#endif
  run_strips<Piece<Floats, 4>>(heads, lengths, rows, columns, run, [](const auto& body) { kernels::run_widest(body); });
}

/// What both directions read.
struct Steps {
  at::Tensor queries, keys, decays, strengths;
  at::Tensor errors;  ///< r, or undefined if no gradient is needed.
};

at::Tensor run_forward(const Steps& steps, const at::Tensor& values, std::span<const std::int64_t> lengths,
                       const at::Tensor& state) {
  const auto heads = values.size(1);
  const auto columns = values.size(2);
  auto result = at::empty_like(values);
  for_each_strip(
      heads, lengths, steps.keys.size(2), columns, [&]<class P>(const Strip s, P* matrix) TOKENGRAFT_INLINE_LAMBDA {
        const Head q(steps.queries, s.head, heads), k(steps.keys, s.head, heads), v(values, s.head, heads);
        const Head a(steps.decays, s.head, heads), b(steps.strengths, s.head, heads);
        const Head r(steps.errors, s.head, heads), out(result, s.head, heads);
        float* const kept = state.defined() ? state.data_ptr<float>() + s.head * s.rows * columns + s.first : nullptr;
        P recalled;
        for (std::int64_t i = 0; kept != nullptr && i < s.rows; ++i) {
          matrix[i] = P::of(kept + i * columns, s.width);
          recalled.add(k[s.begin][i], matrix[i]);
        }
        for (auto t = s.begin; t < s.end; ++t) {
          const float decay = *a[t];
          auto error = P::of(v[t] + s.first, s.width);
          error.add(-decay, recalled);
          if (r.data != nullptr) error.store(r[t] + s.first, s.width);
          const auto written = error * *b[t];
          const float *key = k[t], *query = q[t], *next_key = k[std::min(t + 1, s.end - 1)];
          P read;
          recalled = {};
          for (std::int64_t i = 0; i < s.rows; ++i) {
            auto row = matrix[i] * decay;
            row.add(key[i], written);
            read.add(query[i], row);
            recalled.add(next_key[i], row);
            matrix[i] = row;
          }
          read.store(out[t] + s.first, s.width);
        }
        for (std::int64_t i = 0; kept != nullptr && i < s.rows; ++i) matrix[i].store(kept + i * columns, s.width);
      });
  return result;
}

/// Runs M = a' (M - left' right'^T) + x y^T backwards, where ' marks the next token, and returns M^T z at each token.
/// Without `right`, it is that result times the strength.
at::Tensor run_backward(const Steps& steps, std::span<const std::int64_t> lengths, const at::Tensor& left,
                        const at::Tensor& right, const at::Tensor& x, const at::Tensor& y, const at::Tensor& z) {
  const auto heads = steps.decays.size(1);
  auto result = at::empty({y.size(0), heads, y.size(2)}, at::kFloat);
  for_each_strip(heads, lengths, x.size(2), y.size(2), [&]<class P>(const Strip s, P* matrix) TOKENGRAFT_INLINE_LAMBDA {
    const Head lefts(left, s.head, heads), rights(right, s.head, heads), xs(x, s.head, heads), ys(y, s.head, heads);
    const Head zs(z, s.head, heads), a(steps.decays, s.head, heads), b(steps.strengths, s.head, heads),
        out(result, s.head, heads);
    P removed;
    for (auto t = s.end - 1; t >= s.begin; --t) {
      const auto next = std::min(t + 1, s.end - 1);
      const float decay = *a[next];
      const auto added = P::of(ys[t] + s.first, s.width);
      const float *removing = lefts[next], *adding = xs[t], *reading = zs[t];
      P read;
      for (std::int64_t i = 0; i < s.rows; ++i) {
        auto row = matrix[i] * decay;
        row.add(removing[i], removed);
        row.add(adding[i], added);
        read.add(reading[i], row);
        matrix[i] = row;
      }
      read.store(out[t] + s.first, s.width);
      removed = rights.data != nullptr ? P::of(rights[t] + s.first, s.width) * -*a[t] : read * (-*a[t] * *b[t]);
    }
  });
  return result;
}

/// S do, and S dv with S before its update, from u.
std::array<at::Tensor, 2> row_products(const Steps& steps, std::span<const std::int64_t> lengths,
                                       const at::Tensor& written, const at::Tensor& gradient,
                                       const at::Tensor& value_gradient) {
  const auto heads = written.size(1);
  const std::array shape{written.size(0), heads, steps.keys.size(2)};
  std::array results{at::empty(shape, at::kFloat), at::empty(shape, at::kFloat)};
  for_each_strip(heads, lengths, written.size(2), shape[2],
                 [&]<class P>(const Strip s, P* matrix) TOKENGRAFT_INLINE_LAMBDA {
                   const Head k(steps.keys, s.head, heads), a(steps.decays, s.head, heads), u(written, s.head, heads),
                       g(gradient, s.head, heads);
                   const Head dv(value_gradient, s.head, heads), after(results[0], s.head, heads),
                       before(results[1], s.head, heads);
                   for (auto t = s.begin; t < s.end; ++t) {
                     const float decay = *a[t];
                     const auto key = P::of(k[t] + s.first, s.width);
                     const float *writing = u[t], *of_output = g[t], *of_value = dv[t];
                     P early, late;
                     for (std::int64_t i = 0; i < s.rows; ++i) {
                       auto row = matrix[i] * decay;
                       early.add(of_value[i], row);
                       row.add(writing[i], key);
                       late.add(of_output[i], row);
                       matrix[i] = row;
                     }
                     early.store(before[t] + s.first, s.width);
                     late.store(after[t] + s.first, s.width);
                   }
                 });
  return results;
}

/// In the order of DeltaInput.
Tensors gradients_of(const Steps& steps, std::span<const std::int64_t> lengths, const at::Tensor& gradient) {
  const auto strengths = steps.strengths.unsqueeze(2);
  const auto written = steps.errors * strengths;
  const auto of_written = run_backward(steps, lengths, steps.keys, {}, steps.queries, gradient, steps.keys);
  const auto of_values = of_written * strengths;
  const auto [of_queries, through_recall] = row_products(steps, lengths, written, gradient, of_values);
  const auto through_update = run_backward(steps, lengths, of_values, steps.keys, gradient, steps.queries, written);

  // A log decay's gradient is <G, S>, which changes by this from one token to the one before.
  const auto by_key_head = [&](const at::Tensor& x) { return x.unflatten(1, {steps.keys.size(1), -1}); };
  const auto change = (by_key_head(of_queries) * steps.queries.unsqueeze(2))
                          .addcmul_(by_key_head(through_update + through_recall), steps.keys.unsqueeze(2), -1)
                          .sum(3)
                          .flatten(1);
  Tensors of_decays;
  for (const auto& document : change.split_with_sizes({lengths.data(), lengths.size()}))
    of_decays.push_back(document.flip(0).cumsum(0).flip(0));
  return {by_key_head(of_queries).sum(2), by_key_head(through_update - through_recall).sum(2), of_values,
          at::cat(of_decays), (of_written * steps.errors).sum(2)};
}

}  // namespace

at::Tensor cpu_delta_rule(const DeltaInput& input, std::span<const std::int64_t> lengths, const at::Tensor& state) {
  const Tensors inputs{input.queries, input.keys, input.values, input.log_decays, input.strengths};
  const auto dense = [](const at::Tensor& x) { return x.detach().contiguous(); };
  const auto values = dense(input.values);
  const bool recorded = std::ranges::any_of(inputs, needs_gradient);
  const Steps steps{dense(input.queries), dense(input.keys), dense(input.log_decays).exp(), dense(input.strengths),
                    recorded ? at::empty_like(values) : at::Tensor()};
  return detail::with_backward(
      run_forward(steps, values, lengths, state), inputs,
      {steps.queries, steps.keys, steps.decays, steps.strengths, steps.errors},
      [kept = std::vector(lengths.begin(), lengths.end())](const at::Tensor& gradient, const Tensors& saved) {
        return gradients_of({saved[0], saved[1], saved[2], saved[3], saved[4]}, kept, gradient.contiguous());
      });
}

}  // namespace tokengraft
