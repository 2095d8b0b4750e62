#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/core/utf8.h"

#include "ops/cpu/threaded_product.h"

namespace tokengraft {

using kernels::kBlockInputs;
using kernels::kPanelOutputs;

Quantization parse_quantization(std::string_view name) {
  const auto lower = lower_case(name);
  if (lower == "q8" || lower == "q8_0") return Quantization::q8;
  if (lower == "q4" || lower == "q4_0") return Quantization::q4;
  fail(ErrorKind::unsupported, "Unknown quantisation ", in_quotes(name), ". Supported: q8 and q4.");
}

Weight::Weight(at::Tensor matrix, Quantization quantization) : stored_(std::move(matrix)), quantization_(quantization) {
  if (stored_.dim() != 2) fail(ErrorKind::mismatch, "A weight must be a matrix, not ", stored_.sizes(), ".");
  outputs_ = stored_.size(0);
  inputs_ = stored_.size(1);
  if (!is_quantized()) return;

  const auto source = stored_.to(at::kCPU, stored_.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat);
  const auto bits = static_cast<int>(quantization);
  const auto panels = at::divup(outputs_, kPanelOutputs);
  const auto blocks = at::divup(inputs_, kBlockInputs);
  const auto codes = at::empty({panels, blocks * bits, kPanelOutputs, 4}, at::kByte);
  const auto scales = at::empty({panels, blocks, kPanelOutputs}, at::kBFloat16);
  at::parallel_for(0, panels, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto panel = begin; panel < end; ++panel) {
      const auto first = panel * kPanelOutputs;
      kernels::quantize_panel(matrix_of(source).block(first, std::min(kPanelOutputs, outputs_ - first), 0, inputs_),
                              bits, static_cast<std::uint32_t*>(codes.data_ptr()) + first * blocks * bits,
                              static_cast<std::uint16_t*>(scales.data_ptr()) + first * blocks);
    }
  });
  scales_ = scales.to(device());
  stored_ = codes.to(device());
}

at::Tensor Weight::widened(const at::Tensor& codes, const at::Tensor& scales) const {
  const bool halves = quantization_ == Quantization::q4;
  const auto apart = halves ? at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, -1) : codes;
  auto values = apart.reshape({scales.size(0), scales.size(1), kBlockInputs}).to(at::kFloat);
  return values.sub_(halves ? 8 : 128).mul_(scales.unsqueeze(2)).flatten(1).narrow(1, 0, inputs_);
}

at::Tensor Weight::matrix() const {
  if (!is_quantized()) return stored_;
  const auto by_row = [&](const at::Tensor& x) { return x.transpose(1, 2).flatten(0, 1).narrow(0, 0, outputs_); };
  return widened(by_row(stored_), by_row(scales_));
}

at::Tensor Weight::rows(const at::Tensor& ids) const {
  if (!is_quantized()) return at::embedding(stored_, ids);
  const auto chosen = [&](const at::Tensor& x) {
    return x.transpose(1, 2).index({ids.div(kPanelOutputs, "floor"), ids.remainder(kPanelOutputs)});
  };
  return widened(chosen(stored_), chosen(scales_));
}

}  // namespace tokengraft
