#include "ops/gpu/gpu_kernels.h"

#include <algorithm>
#include <bit>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "ops/gpu/gpu_module.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kPacket = 8;
constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kBlockThreads = 256;

/// [T, d] or [T, heads, head_dim], as kernels.cu takes it.
struct GpuRows {
  explicit GpuRows(const at::Tensor& x)
      : data(x.const_data_ptr()),
        token_stride(x.stride(0)),
        head_stride(x.stride(-2)),
        heads(x.dim() == 3 ? static_cast<int>(x.size(1)) : 1),
        width(static_cast<int>(x.size(-1))) {
    count = static_cast<int>(x.size(0)) * heads;
  }

  const void* data;
  std::int64_t token_stride;
  std::int64_t head_stride;
  int count = 0;
  int heads;
  int width;
};

bool lies_in_packets(const at::Tensor& x) {
  return x.stride(-1) == 1 && (x.size(-1) | x.stride(0) | x.stride(-2)) % kPacket == 0 &&
         reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % 16 == 0;
}

at::Tensor in_packets(const at::Tensor& x) { return lies_in_packets(x) ? x : x.clone(at::MemoryFormat::Contiguous); }

/// A new tensor of `shape`, filled by a kernel whose threads share `span` elements of each row, `lanes` at most.
template <class... Arguments>
at::Tensor fill_rows(const char* kernel, const at::Tensor& like, at::IntArrayRef shape, std::int64_t span,
                     std::int64_t lanes, Arguments... arguments) {
  auto result = at::empty(shape, like.options());
  const GpuRows out(result);
  lanes = std::min<std::int64_t>(lanes, std::bit_floor<std::uint64_t>(span / kPacket));
  const auto rows = kBlockThreads / lanes;
  gpu::launch(like, kernel, {at::divup(out.count, rows), lanes, rows}, out, arguments...);
  return result;
}

}  // namespace

bool suits_gpu_kernels(Ops ops, const at::Tensor& x, std::int64_t part) {
  return ops == Ops::tuned && gpu::has_kernels(x) && lies_in_packets(x) && part % kPacket == 0;
}

LinearInput gpu_rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const auto run = [weight, epsilon](const char* kernel, const at::Tensor& source, auto... more) {
    return fill_rows(kernel, source, source.sizes(), source.size(-1), kWarp, GpuRows(source), more...,
                     weight.defined() ? weight.const_data_ptr<float>() : nullptr, static_cast<float>(epsilon));
  };
  return remade_step(
      x, [run](const at::Tensor& source) { return run("rms_norm", source); },
      [run](const at::Tensor& source, const at::Tensor& gradient) {
        return run("rms_norm_gradient", source, GpuRows(in_packets(gradient)));
      });
}

LinearInput gpu_swiglu(const at::Tensor& x) {
  const auto half = x.size(1) / 2;
  return remade_step(
      x,
      [half](const at::Tensor& source) {
        return fill_rows("swiglu", source, {source.size(0), half}, half, kBlockThreads / 2, GpuRows(source));
      },
      [half](const at::Tensor& source, const at::Tensor& gradient) {
        return fill_rows("swiglu_gradient", source, source.sizes(), half, kBlockThreads / 2, GpuRows(source),
                         GpuRows(in_packets(gradient)));
      });
}

at::Tensor gpu_rope(const at::Tensor& x, const at::Tensor& cosines, const at::Tensor& sines) {
  const auto turn = [](const at::Tensor& input, const detail::Tensors& tables, float sign) {
    const auto half = tables[0].size(2);
    return fill_rows("rotate_halves", input, input.sizes(), half, kWarp, GpuRows(input), tables[0].const_data_ptr(),
                     tables[1].const_data_ptr(), static_cast<int>(half), sign);
  };
  const detail::Tensors tables = {cosines, sines};
  return detail::with_backward(turn(x, tables, 1), {x}, tables,
                               [turn](const at::Tensor& gradient, const detail::Tensors& saved) {
                                 return detail::Tensors{turn(in_packets(gradient), saved, -1)};
                               });
}

at::Tensor gpu_softmax_loss(const at::Tensor& logits, const at::Tensor& targets, bool differentiate) {
  auto losses = at::empty({logits.size(0)}, logits.options().dtype(at::kFloat));
  gpu::launch(logits, "softmax_loss", {logits.size(0), kWarp * kWarp, 1}, GpuRows(logits),
              targets.contiguous().const_data_ptr<std::int64_t>(), losses.data_ptr<float>(),
              static_cast<int>(differentiate));
  return losses;
}

at::Tensor gpu_matrix(const Weight& weight, const at::Tensor& like) {
  if (weight.quantization() == Quantization::none || weight.inputs() % kPacket != 0 || !gpu::has_kernels(like))
    return weight.matrix().to(like.dtype());
  return fill_rows("widen_blocks", like, {weight.outputs(), weight.inputs()}, weight.inputs(), kWarp,
                   weight.stored().const_data_ptr(), weight.scales().const_data_ptr(),
                   static_cast<int>(weight.quantization()));
}

}  // namespace tokengraft
