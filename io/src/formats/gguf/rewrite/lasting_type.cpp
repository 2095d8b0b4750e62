#include "formats/gguf/rewrite/lasting_type.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "formats/gguf/rewrite/random_rounding.h"

namespace tokengraft {
namespace {

constexpr double kLastingShare = 0.1;
constexpr std::int64_t kMostHeldValues = 1 << 25;
constexpr std::int64_t kValuesInAPart = 1 << 18;

/// Calls `visit(begin, rows)` with a few F32 rows of `matrix` at a time, for as long as it gives true.
template <class Visit>
bool all_parts(const LazyTensor& matrix, const Visit& visit) {
  const auto rows = matrix.shape().front();
  const auto rows_in = [&](std::int64_t values) { return std::max<std::int64_t>(1, values / matrix.shape().back()); };
  for (std::int64_t begin = 0; begin < rows;) {
    const auto held = matrix.rows(begin, std::min(rows_in(kMostHeldValues), rows - begin)).to(DType::F32).load();
    for (const auto& part : held.split(rows_in(kValuesInAPart))) {
      if (!visit(begin, part)) return false;
      begin += part.size(0);
    }
  }
  return true;
}

/// Nothing if the squared rounding passes `limit`, which a coarse type shows in its first rows.
std::optional<StoredChange> rounded_within(const LazyTensor& old, const LazyTensor& matrix, StoredChange stored,
                                           double limit, const std::string& name) {
  const bool is_within = all_parts(matrix, [&](std::int64_t begin, const at::Tensor& exact) {
    const auto blocks = quantized_blocks(stored.prepared(LazyTensor(exact)), stored.type, name);
    const auto error = widened_blocks(blocks, stored.type, exact.sizes().vec(), name).load().to(at::kFloat).sub_(exact);
    stored.lost += old.rows(begin, exact.size(0)).load().to(at::kFloat).sub_(exact).mul_(error).sum().item<double>();
    stored.largest_rounding = std::max(stored.largest_rounding, error.abs_().max().item<double>());
    stored.rounding += error.square_().sum().item<double>();
    return stored.rounding <= limit;
  });
  return is_within ? std::optional(stored) : std::nullopt;
}

double bytes_per_weight(BlockType type) {
  return static_cast<double>(block_bytes(type)) / static_cast<double>(block_weights(type));
}

}  // namespace

LazyTensor StoredChange::prepared(const LazyTensor& values) const {
  return rounds_at_random ? rounded_at_random_for_q8_0(values) : values;
}

StoredChange stored_change(const LazyTensor& before, const LazyTensor& after, BlockType own,
                           std::optional<BlockType> asked, const std::string& name, bool has_other_rows) {
  const Shape shape = {after.numel() / after.shape().back(), after.shape().back()};
  const auto old = before.reshape(shape);
  const auto matrix = (after.numel() <= kMostHeldValues ? LazyTensor(after.load()) : after).reshape(shape);
  double change = 0;
  all_parts(matrix, [&](std::int64_t begin, const at::Tensor& part) {
    change += old.rows(begin, part.size(0)).load().to(at::kFloat).sub_(part).square_().sum().item<double>();
    return true;
  });
  if (change == 0) return {own};

  if (asked) {
    const StoredChange start{
        .type = *asked, .change = change, .rounds_at_random = asked == BlockType::q8_0 && !plain_dtype(own)};
    if (const auto stored = rounded_within(old, matrix, start, std::numeric_limits<double>::max(), name))
      return *stored;
    fail(ErrorKind::mismatch, in_quotes(name), " holds NaN, or values too large for ", block_type_name(*asked),
         ". Choose a `dtype` with a wider range.");
  }
  std::vector types = {own};
  for (const auto type : {BlockType::q6_k, BlockType::q8_0, BlockType::f16}) {
    if (type == BlockType::q6_k && has_other_rows) continue;
    if (type != own && bytes_per_weight(type) >= bytes_per_weight(own)) types.push_back(type);
  }
  for (const auto type : types) {
    if (!can_quantize(type) || !blocks_size(type, shape)) continue;
    if (const auto stored = rounded_within(old, matrix, {type, change}, kLastingShare * kLastingShare * change, name))
      return *stored;
  }
  return {BlockType::f32, change};
}

}  // namespace tokengraft
