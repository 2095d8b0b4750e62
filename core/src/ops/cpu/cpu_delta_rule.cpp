// With a the decay and b the strength, a token does: P = a S; r = v - P^T k; u = b r; S = P + k u^T; o = S^T q.
// The gradient G of S runs backwards: G += q do^T; du = G^T k; dv = b du; dq = S do; dk = G u - P dv; G -= k dv^T;
// then that of log a is <G, P>, and G *= a.
//
// Columns of S do not meet, so a strip of them stays in the first cache for a whole document.

#include "ops/cpu/cpu_delta_rule.h"

#include <algorithm>
#include <array>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/lanes.h"
#include "ops/cpu/token_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

using detail::Tensors;
using kernels::Floats;

using kernels::WideFloats;

/// The backward pass builds the states again, so many at a time, from the one before them.
constexpr std::int64_t kChunk = 8;

/// A strip's share of one row.
template <class Vector, int Count>
struct Piece {
  static constexpr std::int64_t kWidth = Count * kernels::kLanesOf<Vector>;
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
  /// The dot product, less the sum of its lanes.
  TOKENGRAFT_INLINE Vector times(const Piece& other) const {
    Vector total = {};
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) total += parts[i] * other.parts[i];
    return total;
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

/// Calls `run(strip, space)` for the strips of each head and document. One thread has all of a head's. `space` has so
/// many `matrices`, of which the first is zeros, a piece for each row.
template <class Piece, class Run, class Launch>
void run_strips(const at::Tensor& values, std::span<const std::int64_t> lengths, std::int64_t rows,
                std::int64_t matrices, const Run& run, const Launch& launch) {
  const auto columns = values.size(2);
  at::parallel_for(0, values.size(1), 1, [&](std::int64_t first_head, std::int64_t last_head) {
    std::vector<Piece> space(matrices * rows);
    for (auto head = first_head; head < last_head; ++head) {
      for (std::int64_t first = 0; first < columns; first += Piece::kWidth) {
        Strip strip{head, 0, 0, rows, first, std::min(Piece::kWidth, columns - first)};
        for (const auto length : lengths) {
          strip.begin = std::exchange(strip.end, strip.end + length);
          std::fill_n(space.begin(), rows, Piece());
          launch([&]() TOKENGRAFT_INLINE_LAMBDA { run(strip, space.data()); });
        }
      }
    }
  });
}

template <class Run>
void for_each_strip(const at::Tensor& values, std::span<const std::int64_t> lengths, std::int64_t rows,
                    std::int64_t matrices, const Run& run) {
#ifdef __x86_64__
  if (kernels::instruction_set() == kernels::InstructionSet::avx512)
    return run_strips<Piece<WideFloats, 4>>(values, lengths, rows, matrices, run,
                                            [](const auto& body) { kernels::run_with_avx512(body); });
#endif
  run_strips<Piece<Floats, 4>>(values, lengths, rows, matrices, run,
                               [](const auto& body) { kernels::run_widest(body); });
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
      values, lengths, steps.keys.size(2), 1, [&]<class P>(const Strip s, P* matrix) TOKENGRAFT_INLINE_LAMBDA {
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

/// In the order of DeltaInput.
Tensors gradients_of(const Steps& steps, std::span<const std::int64_t> lengths, const at::Tensor& gradient) {
  const auto heads = gradient.size(1);
  const std::array by_head{gradient.size(0), heads, steps.keys.size(2)};
  Tensors results{at::zeros(by_head, at::kFloat), at::zeros(by_head, at::kFloat), at::empty_like(gradient),
                  at::zeros_like(steps.decays), at::zeros_like(steps.decays)};
  const auto matrices = 1 + kChunk + at::divup(std::ranges::max(lengths), kChunk);
  for_each_strip(
      gradient, lengths, by_head[2], matrices, [&]<class P>(const Strip s, P* carried) TOKENGRAFT_INLINE_LAMBDA {
        const Head q(steps.queries, s.head, heads), k(steps.keys, s.head, heads), r(steps.errors, s.head, heads);
        const Head a(steps.decays, s.head, heads), b(steps.strengths, s.head, heads), g(gradient, s.head, heads);
        const Head dq(results[0], s.head, heads), dk(results[1], s.head, heads), dv(results[2], s.head, heads);
        const Head da(results[3], s.head, heads), db(results[4], s.head, heads);
        // After G, the space holds P for each token of a chunk, and for the first of every chunk.
        const auto state_at = [&](std::int64_t t) TOKENGRAFT_INLINE_LAMBDA {
          const auto depth = t - s.begin;
          return carried + s.rows * (depth % kChunk == 0 ? 1 + kChunk + depth / kChunk : depth % kChunk);
        };
        const auto advance = [&](std::int64_t t, const P* from, P* to) TOKENGRAFT_INLINE_LAMBDA {
          const float decay = *a[t + 1];
          const auto written = P::of(r[t] + s.first, s.width) * (*b[t] * decay);
          const float* key = k[t];
          for (std::int64_t i = 0; i < s.rows; ++i) {
            auto row = from[i] * decay;
            row.add(key[i], written);
            to[i] = row;
          }
        };
        std::fill_n(state_at(s.begin), s.rows, P());
        for (auto t = s.begin; t + 1 < s.end; ++t) {
          auto* const next_start = state_at(std::min(t - (t - s.begin) % kChunk + kChunk, s.end - 1));
          advance(t, (t - s.begin) % kChunk == 0 ? state_at(t) : next_start, next_start);
        }

        P recalled;  // G^T k, before the token's own query.
        for (auto t = s.end - 1; t >= s.begin; --t) {
          if (const auto depth = (t - s.begin) % kChunk; depth == kChunk - 1 || t == s.end - 1) {
            for (auto earlier = t - depth; earlier < t; ++earlier)
              advance(earlier, state_at(earlier), state_at(earlier + 1));
          }
          const float *key = k[t], *query = q[t], *earlier_key = k[std::max(t - 1, s.begin)];
          const auto of_output = P::of(g[t] + s.first, s.width);
          const auto error = P::of(r[t] + s.first, s.width);
          recalled.add(kernels::dot(key, query, s.rows), of_output);
          const auto written = error * *b[t];
          const auto of_value = recalled * *b[t];
          of_value.store(dv[t] + s.first, s.width);
          *db[t] += kernels::sum(recalled.times(error));

          const float decay = *a[t];
          const float along_key = kernels::sum(written.times(of_output));
          const P* const before = state_at(t);
          float *of_query = dq[t], *of_key = dk[t];
          auto of_decay = P().times(P());
          recalled = {};
          for (std::int64_t i = 0; i < s.rows; ++i) {
            auto row = carried[i];
            row.add(query[i], of_output);
            of_query[i] += kernels::sum(before[i].times(of_output)) + key[i] * along_key;
            of_key[i] += kernels::sum(row.times(written) - before[i].times(of_value));
            row.add(-key[i], of_value);
            of_decay += row.times(before[i]);
            row = row * decay;
            recalled.add(earlier_key[i], row);
            carried[i] = row;
          }
          *da[t] += kernels::sum(of_decay);
        }
      });
  for (const int i : {0, 1}) {
    if (steps.keys.size(1) < heads) results[i] = results[i].unflatten(1, {steps.keys.size(1), -1}).sum(2);
  }
  return results;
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
