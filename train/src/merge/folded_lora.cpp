#include "merge/folded_lora.h"

#include <ATen/ATen.h>

#include "tokengraft/io/row_blocks.h"

namespace tokengraft {
namespace {

at::Tensor updated(const at::Tensor& rows, std::int64_t begin, const StoredFactors& factors, bool transposed) {
  const auto a = factors.a.map();
  const auto b = factors.b.map();
  return at::addmm(rows, (transposed ? a.t() : b).narrow(0, begin, rows.size(0)).to(at::kFloat),
                   (transposed ? b.t() : a).to(at::kFloat), 1, factors.scale);
}

}  // namespace

at::Tensor dora_gains(const StoredFactors& factors, const LazyTensor& matrix, bool transposed) {
  const auto squares = at::zeros(factors.magnitude->shape(), at::kDouble);
  for_each_row_block(matrix.row_source(), at::kFloat, [&](std::int64_t begin, const at::Tensor& block) {
    const auto sums = updated(block, begin, factors, transposed).square_().sum(transposed ? 0 : 1);
    (transposed ? squares : squares.narrow(0, begin, block.size(0))).add_(sums);
  });
  return (factors.magnitude->load() / squares.clamp_min(1e-30).sqrt()).to(at::kFloat);
}

RowChange with_lora(const StoredFactors& factors, const LazyTensor& matrix, bool transposed, bool is_given) {
  std::optional<LazyTensor> gains;
  if (factors.magnitude) {
    gains = LazyTensor::deferred(DType::F32, factors.magnitude->shape(),
                                 [=] { return dora_gains(factors, matrix, transposed); });
  }
  return [=](const at::Tensor& given, std::int64_t begin) {
    const auto count = given.size(0);
    auto rows = updated(is_given ? given : matrix.rows(begin, count).load().to(at::kFloat), begin, factors, transposed);
    return !gains ? rows : rows.mul_(transposed ? gains->load() : gains->rows(begin, count).load().unsqueeze(1));
  };
}

}  // namespace tokengraft
