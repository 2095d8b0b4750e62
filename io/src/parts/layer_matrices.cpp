#include "tokengraft/io/layer_matrices.h"

#include <algorithm>

#include <ATen/ATen.h>

namespace tokengraft {

at::Tensor absent_weight(const std::string& /*name*/, const Shape& shape) {
  return at::zeros({1}, at::kFloat).expand(shape);
}

std::map<std::string, bool> layer_matrices(const DecoderConfig& config) {
  const Decoder model(config, absent_weight, at::kFloat);
  std::map<std::string, bool> matrices;
  const auto add = [&](const FrozenLinear& linear) {
    for (const auto& projection : linear.projections()) matrices[projection.tensor] = projection.transposed;
  };
  for (std::int64_t layer = 0; layer < config.layer_count(); ++layer) {
    for (const auto* linear : model.linears(layer)) add(*linear);
  }
  for (const auto* layer : model.experts()) {
    for (const auto& expert : layer->experts()) add(*expert);
  }
  return matrices;
}

LazyTensor rounded_matrix(const LazyTensor& stored, bool transposed, Quantization weights) {
  static constexpr std::int64_t kSharingAScale = 32;
  const auto height = stored.shape().end()[-2];
  const auto flat = stored.reshape({stored.numel() / stored.shape().back(), stored.shape().back()});
  const auto read = [=](std::int64_t begin, std::int64_t count) {
    if (!transposed) return Weight(flat.rows(begin, count).load(), weights).matrix();
    // Here blocks run down the columns, and start anew with each matrix.
    std::vector<at::Tensor> parts;
    for (auto row = begin; row < begin + count; row += parts.back().size(0)) {
      const auto matrix_end = row - row % height + height;
      const auto taken = std::min(begin + count, matrix_end) - row;
      const auto lead = row % height % kSharingAScale;
      const auto whole =
          std::min((lead + taken + kSharingAScale - 1) / kSharingAScale * kSharingAScale, matrix_end - row + lead);
      parts.push_back(Weight(flat.rows(row - lead, whole).load().t(), weights).matrix().t().narrow(0, lead, taken));
    }
    return at::cat(parts);
  };
  return LazyTensor::from_rows(DType::F32, flat.shape(), read).reshape(stored.shape());
}

}  // namespace tokengraft
