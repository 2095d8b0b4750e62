#include "tokengraft/core/detail/row_means.h"

#include <algorithm>
#include <utility>

#include "ops/cpu/lanes.h"

namespace tokengraft::kernels {
namespace {

/// Sums rows in strips that take up to half of the registers, and stay in them.
template <class Vector>
struct RowAverager {
  static constexpr std::int64_t kWidth = kLanesOf<Vector>;

  /// By way of whole numbers, since GCC 12 turns bytes into floats one at a time.
  TOKENGRAFT_INLINE static Vector widened(const std::int8_t* from) {
    typename LanesOf<Vector>::Signed whole;
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kWidth; ++i) whole[i] = from[i];  // NOLINT(bugprone-signed-char-misuse)
    return __builtin_convertvector(whole, Vector);
  }

  template <std::size_t... Place>
  TOKENGRAFT_INLINE static void sum_strip(const detail::PaddedRows& rows, std::span<const std::int64_t> ids,
                                          std::int64_t first, float* out, std::index_sequence<Place...> /*strip*/) {
    Vector sums[sizeof...(Place)] = {};
    if (rows.values != nullptr) {
      for (const auto id : ids) {
        const float* row = rows.values + id * rows.stride + first;
        ((sums[Place] += load<Vector>(row + Place * kWidth)), ...);
      }
    } else {
      for (const auto id : ids) {
        const std::int8_t* row = rows.codes + id * rows.stride + first;
        ((sums[Place] += widened(row + Place * kWidth) * rows.scales[id]), ...);
      }
    }
    (store(out + first + Place * kWidth, sums[Place]), ...);
  }

  template <std::int64_t Count>
  TOKENGRAFT_INLINE static void sum_from(const detail::PaddedRows& rows, std::span<const std::int64_t> ids,
                                         std::int64_t first, std::span<float> out) {
    for (; first + Count * kWidth <= std::ssize(out); first += Count * kWidth)
      sum_strip(rows, ids, first, out.data(), std::make_index_sequence<Count>());
    if constexpr (Count > 1) sum_from<Count / 2>(rows, ids, first, out);
  }

  TOKENGRAFT_INLINE static void write(const detail::PaddedRows& rows,
                                      std::span<const std::vector<std::int64_t>> documents,
                                      const detail::RowMeans& means) {
    std::vector<float> sums((means.width + kWidth - 1) / kWidth * kWidth);
    float* out = means.out;
    for (const auto& ids : documents) {
      sum_from<kWidth>(rows, ids, 0, sums);
      const auto count = static_cast<float>(std::max<std::size_t>(ids.size(), 1));
      const float length =
          means.unit_length ? std::sqrt(dot<Vector>(sums.data(), sums.data(), means.width)) / count : 1;
      const float factor = 1 / (count * std::max(length, 1e-12F));
      for_each_vector<Vector>(means.width, [&](std::int64_t i, std::int64_t lanes) TOKENGRAFT_INLINE_LAMBDA {
        store(out + i, load<Vector>(sums.data() + i) * factor, lanes);
      });
      out += means.width;
    }
  }
};

}  // namespace
}  // namespace tokengraft::kernels

void tokengraft::detail::write_row_means(const PaddedRows& rows, std::span<const std::vector<std::int64_t>> documents,
                                         const RowMeans& means) {
  kernels::run_with_vectors(
      [&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA { kernels::RowAverager<Vector>::write(rows, documents, means); });
}
