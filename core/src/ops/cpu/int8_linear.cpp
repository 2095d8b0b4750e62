#include "ops/cpu/int8_linear.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"

#include "ops/cpu/int8_product.h"
#include "ops/cpu/threaded_product.h"

namespace tokengraft {
namespace {

using kernels::RoundedSpan;

constexpr std::int64_t kFewestInt8Tokens = 32;

/// How many times its row's mean size an outlier exceeds. Of SmolLM2's activations, about one in 150 is then one. An
/// error on the way forward grows in later layers, and harms LoRA's gradient three times as much as one on the way
/// back.
constexpr int kInputOutlierRatio = 8;
constexpr int kGradientOutlierRatio = 16;

/// The left side of a product.
class RoundedRows {
 public:
  RoundedRows(const at::Tensor& x, int ratio)
      : spans_(at::divup(x.size(1), kernels::kSpan)),
        bytes_(at::empty({x.size(0), spans_, sizeof(RoundedSpan)}, at::kByte)),
        outliers_(
            at::empty({x.size(0), kernels::outlier_room(x.size(1), ratio), sizeof(kernels::Outlier)}, at::kByte)) {
    const auto dense = x.stride(1) == 1 ? x : x.contiguous();
    const kernels::Rows<const float> from{dense.const_data_ptr<float>(), x.size(0), x.size(1), dense.stride(0)};
    auto* const to = static_cast<RoundedSpan*>(bytes_.data_ptr());
    auto* const outliers = static_cast<kernels::Outlier*>(outliers_.data_ptr());
    at::parallel_for(0, from.count, at::divup(at::internal::GRAIN_SIZE, from.width), [&](auto begin, auto end) {
      for (auto row = begin; row < end; ++row)
        kernels::round_row(from[row], from.width, ratio, to + row * spans_, outliers + row * outliers_.size(1));
    });
  }

  /// output = these rows times the weight, or its transpose, plus any addend.
  void multiply(const Weight& weight, bool transposed, const at::Tensor& output, const at::Tensor& addend) const {
    const auto by = [&](const auto& right) {
      const auto* const left = static_cast<const RoundedSpan*>(bytes_.const_data_ptr());
      share_product(right, output, addend, kRowsOfInt8Thread,
                    [&](std::int64_t row, const auto& factor, const kernels::Rows<float>& out, kernels::Addend added) {
                      kernels::int8_product({left + row * spans_, out.count, spans_, spans_}, factor, out, added);
                    });
    };
    if (weight.is_quantized()) return by(factor_of(weight, transposed));
    by(transposed ? matrix_of(weight.stored()).transposed() : matrix_of(weight.stored()));
  }

 private:
  /// Packing costs more, and multiplying less, than in f32.
  static constexpr std::int64_t kRowsOfInt8Thread = 8 * kRowsOfThread;

  std::int64_t spans_;
  at::Tensor bytes_;
  at::Tensor outliers_;
};

}  // namespace

bool suits_int8(const at::Tensor& x, const LinearWeights& weights) {
  const auto is_readable = [](const Weight& weight) {
    const auto& stored = weight.stored();
    return weight.is_quantized() || ((stored.scalar_type() == at::kFloat || stored.scalar_type() == at::kBFloat16) &&
                                     (stored.stride(0) == 1 || stored.stride(1) == 1));
  };
  return weights.int8 && x.scalar_type() == at::kFloat &&
         detail::ProductChoice::counted(x.size(0)) >= kFewestInt8Tokens && kernels::suits_panels() &&
         std::ranges::all_of(weights.matrices, is_readable);
}

at::Tensor int8_linear(const at::Tensor& x, const LinearWeights& weights) {
  const RoundedRows rounded(x, kInputOutlierRatio);
  auto output = at::empty({x.size(0), weights.outputs()}, x.options());
  std::int64_t first = 0;
  for (std::size_t i = 0; i < weights.matrices.size(); first += weights.matrices[i++].outputs()) {
    const auto& bias = weights.biases[i];
    rounded.multiply(weights.matrices[i], /*transposed=*/true, output.narrow(1, first, weights.matrices[i].outputs()),
                     bias.defined() ? bias.to(at::kFloat).contiguous() : bias);
  }
  return output;
}

at::Tensor int8_linear_gradient(const at::Tensor& gradient, const LinearWeights& weights) {
  auto output = at::empty({gradient.size(0), weights.matrices.front().inputs()}, gradient.options());
  std::int64_t first = 0;
  for (const auto& weight : weights.matrices) {
    RoundedRows(gradient.narrow(1, first, weight.outputs()), kGradientOutlierRatio)
        .multiply(weight, /*transposed=*/false, output, first > 0 ? output : at::Tensor());
    first += weight.outputs();
  }
  return output;
}

}  // namespace tokengraft
