#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/coded_rows.h"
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
  if (quantization == Quantization::none) return;

  const auto source = stored_.to(at::kCPU, stored_.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kFloat);
  const auto bits = bits_ = static_cast<int>(quantization);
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

Weight::Weight(const detail::CodedRows& rows, at::Device device)
    : bits_(rows.form.bits), outputs_(rows.outputs), inputs_(rows.inputs) {
  const auto panels = at::divup(outputs_, kPanelOutputs);
  const auto words = inputs_ / kBlockInputs * bits_;
  const auto groups = inputs_ / rows.form.group;
  const auto codes = at::empty({panels, words, kPanelOutputs, 4}, at::kByte);
  const auto scales = at::empty({panels, groups, kPanelOutputs}, rows.form.scales_in_f16 ? at::kHalf : at::kFloat);
  const auto offsets = rows.form.has_offsets ? at::empty({panels, groups, kPanelOutputs}, at::kFloat) : at::Tensor();
  at::parallel_for(0, panels, 1, [&](std::int64_t begin, std::int64_t end) {
    std::vector<std::uint8_t> own_codes(inputs_);
    std::vector<float> own_scales(groups);
    std::vector<float> own_offsets(groups);
    for (auto row = begin * kPanelOutputs; row < end * kPanelOutputs; ++row) {
      if (row < outputs_) {
        rows.read(row, own_codes.data(), own_scales.data(), own_offsets.data());
      } else {
        std::ranges::fill(own_scales, 0.0F);
        std::ranges::fill(own_offsets, 0.0F);
      }
      const auto lane = [&](std::int64_t length) {
        return row / kPanelOutputs * length * kPanelOutputs + row % kPanelOutputs;
      };
      const auto spread = [&](const std::vector<float>& values, auto* all) {
        for (std::int64_t i = 0; i < groups; ++i) all[lane(groups) + i * kPanelOutputs] = values[i];
      };
      kernels::pack_codes(own_codes, bits_, static_cast<std::uint32_t*>(codes.data_ptr()) + lane(words));
      if (rows.form.scales_in_f16) spread(own_scales, scales.data_ptr<at::Half>());
      if (!rows.form.scales_in_f16) spread(own_scales, scales.data_ptr<float>());
      if (offsets.defined()) spread(own_offsets, offsets.data_ptr<float>());
    }
  });
  stored_ = codes.to(device);
  scales_ = scales.to(device);
  if (offsets.defined()) offsets_ = offsets.to(device);
}

Weight::Weight(std::int64_t outputs, std::int64_t inputs, RowReader read)
    : stored_(at::empty({0}, at::kByte)), read_(std::move(read)), outputs_(outputs), inputs_(inputs) {}

at::Tensor Weight::widened(const std::function<at::Tensor(const at::Tensor&)>& by_row) const {
  auto codes = by_row(stored_.transpose(1, 2));
  const auto scales = by_row(scales_.transpose(1, 2));
  if (bits_ == 4) codes = at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, -1);
  if (bits_ == 6) {
    const auto words = codes.unflatten(1, {-1, 3});
    const auto tops = words.bitwise_right_shift(6).split(1, 2);
    codes = at::cat({words.bitwise_and(63), tops[0] + tops[1] * 4 + tops[2] * 16}, 2);
  }
  const auto group = kBlockInputs * stored_.size(1) / bits_ / scales.size(1);
  auto values = codes.reshape({scales.size(0), scales.size(1), group}).to(at::kFloat);
  if (!offsets_.defined()) values.sub_(1 << (bits_ - 1));
  values.mul_(scales.unsqueeze(2));
  if (offsets_.defined()) values.add_(by_row(offsets_.transpose(1, 2)).unsqueeze(2));
  return values.flatten(1).narrow(1, 0, inputs_);
}

at::Tensor Weight::matrix() const {
  if (!is_quantized()) return stored_;
  if (read_) return read_(at::arange(outputs_, at::kLong));
  return widened([&](const at::Tensor& x) { return x.flatten(0, 1).narrow(0, 0, outputs_); });
}

at::Tensor Weight::rows(const at::Tensor& ids) const {
  if (!is_quantized()) return at::embedding(stored_, ids);
  if (read_) return read_(ids);
  return widened(
      [&](const at::Tensor& x) { return x.index({ids.div(kPanelOutputs, "floor"), ids.remainder(kPanelOutputs)}); });
}

}  // namespace tokengraft
