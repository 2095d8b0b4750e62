#include "decoder/panel_product.h"

#include <algorithm>
#include <vector>

#include "decoder/lanes.h"

namespace tokengraft::kernels {
namespace {

/// A tile's 6 x 16 sums fill twelve of the sixteen registers.
constexpr int kTileRows = 6;
/// A tile's rows of x stay in the first cache, and the packed panels in the second.
constexpr std::int64_t kMaxDepth = 576;
constexpr std::int64_t kPackedFloats = 56 << 10;

/// One step of depth in a panel.
struct alignas(64) PanelRow {
  float columns[kPanelColumns];
};

/// Three perfect shuffles of the rows transpose an 8 x 8 block.
TOKENGRAFT_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    Floats mixed[kLanes];
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

/// Copies [depth, columns] from `from` into a panel, with zeros in the columns past those.
template <class Element>
TOKENGRAFT_INLINE void pack(const Element* from, const Factor& factor, std::int64_t depth, std::int64_t columns,
                            PanelRow* panel) {
  std::int64_t k = 0;
  if (columns == kPanelColumns && factor.column_stride == 1) {
    for (; k < depth; ++k) {
      store(panel[k].columns, load(from + k * factor.depth_stride));
      store(panel[k].columns + kLanes, load(from + k * factor.depth_stride + kLanes));
    }
  } else if (columns == kPanelColumns) {
    for (; k + kLanes <= depth; k += kLanes) {
      for (std::int64_t first = 0; first < kPanelColumns; first += kLanes) {
        Floats block[kLanes];
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          const Element* source = from + (first + i) * factor.column_stride + k;
          __builtin_prefetch(source + kPanelColumns * factor.column_stride);
          block[i] = load(source);
        }
        transpose(block);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) store(panel[k + i].columns + first, block[i]);
      }
    }
  }
  for (; k < depth; ++k) {
    for (std::int64_t n = 0; n < kPanelColumns; ++n) {
      panel[k].columns[n] =
          n < columns ? load_tail(from + k * factor.depth_stride + n * factor.column_stride, 1)[0] : 0;
    }
  }
}

/// Up to kTileRows rows of x times one panel.
TOKENGRAFT_INLINE void multiply_tile(const Rows<const float>& x, const PanelRow* panel, bool accumulate,
                                     const Rows<float>& out) {
  const float* rows[kTileRows];
  Floats left[kTileRows] = {};
  Floats right[kTileRows] = {};
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r) {
    const auto row = std::min<std::int64_t>(r, x.count - 1);
    rows[r] = x[row];
    __builtin_prefetch(out[row], 1);
  }
#pragma GCC unroll 4
  for (std::int64_t k = 0; k < x.width; ++k) {
    const Floats a = load(panel[k].columns);
    const Floats b = load(panel[k].columns + kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      left[r] += rows[r][k] * a;
      right[r] += rows[r][k] * b;
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r) {
    if (r >= x.count) continue;
    float* to = out[r];
    if (out.width == kPanelColumns) {
      store(to, accumulate ? left[r] + load(to) : left[r]);
      store(to + kLanes, accumulate ? right[r] + load(to + kLanes) : right[r]);
      continue;
    }
    float sums[kPanelColumns];
    store(sums, left[r]);
    store(sums + kLanes, right[r]);
    for (std::int64_t n = 0; n < out.width; ++n) to[n] = accumulate ? to[n] + sums[n] : sums[n];
  }
}

/// All rows of x times as many columns as fit the cache, which start at `from`.
template <class Element>
void multiply_block(const Rows<const float>& x, const Element* from, const Factor& factor, bool accumulate,
                    const Rows<float>& out) {
  thread_local std::vector<PanelRow> buffer(kPackedFloats / kPanelColumns);
  PanelRow* const packed = buffer.data();
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t n = 0; n < out.width; n += kPanelColumns) {
      pack(from + n * factor.column_stride, factor, x.width, std::min(kPanelColumns, out.width - n),
           packed + n / kPanelColumns * x.width);
    }
    for (std::int64_t t = 0; t < x.count; t += kTileRows) {
      const auto rows = std::min<std::int64_t>(kTileRows, x.count - t);
      for (std::int64_t n = 0; n < out.width; n += kPanelColumns) {
        multiply_tile({x[t], rows, x.width, x.stride}, packed + n / kPanelColumns * x.width, accumulate,
                      {out[t] + n, rows, std::min(kPanelColumns, out.width - n), out.stride});
      }
    }
  });
}

}  // namespace

bool suits_panels() {
#ifdef __x86_64__
  return has_avx2() && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

void panel_product(const Rows<const float>& x, const Factor& factor, std::int64_t begin, std::int64_t end,
                   bool accumulate, const Rows<float>& out) {
  const auto runs = (x.width + kMaxDepth - 1) / kMaxDepth;
  const auto depth = ((x.width + runs - 1) / runs + kLanes - 1) / kLanes * kLanes;
  const auto columns = kPackedFloats / depth / kPanelColumns * kPanelColumns;
  for (auto n = begin; n < end; n += columns) {
    for (std::int64_t k = 0; k < x.width; k += depth) {
      const Rows<const float> part{x.data + k, x.count, std::min(depth, x.width - k), x.stride};
      const Rows<float> to{out.data + n, out.count, std::min(columns, end - n), out.stride};
      const auto offset = k * factor.depth_stride + n * factor.column_stride;
      if (factor.bf16) {
        multiply_block(part, static_cast<const std::uint16_t*>(factor.data) + offset, factor, accumulate || k > 0, to);
      } else {
        multiply_block(part, static_cast<const float*>(factor.data) + offset, factor, accumulate || k > 0, to);
      }
    }
  }
}

}  // namespace tokengraft::kernels
