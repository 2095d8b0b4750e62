#include <algorithm>
#include <array>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"

namespace tokengraft {
namespace {

constexpr const char* kSettingsKey = "quantization_config";

[[noreturn]] void fail_scales(const std::string& name, const LazyTensor& codes, const LazyTensor& scales) {
  fail(ErrorKind::mismatch, in_quotes(name), " is ", dtype_name(codes.dtype()), " ", shape_text(codes.shape()),
       ", which its scales, ", dtype_name(scales.dtype()), " ", shape_text(scales.shape()),
       ", do not fit. Check that the config and the weights belong together.");
}

/// The height (axis 0) or width of the blocks of which `count` cover `size`, or 0 if they do not.
std::int64_t block_size(const OrderedJson& settings, std::size_t axis, std::int64_t size, std::int64_t count) {
  if (count == 1) return size;
  const auto stated = settings.value("weight_block_size", OrderedJson());
  const bool is_stated = stated.is_array() && stated.size() == 2 && stated[axis].is_number_integer();
  const auto block = is_stated ? stated[axis].get<std::int64_t>() : 128;
  return block > 0 && block < size && at::divup(size, block) == count ? block : 0;
}

/// A matrix, or a stack of them, has a scale for each block of a grid, or one for all of it.
LazyTensor from_fp8(const std::string& name, const LazyTensor& codes, const LazyTensor& scales,
                    const OrderedJson& settings, DType dtype) {
  const auto& shape = codes.shape();
  if (shape.size() < 2 || codes.numel() == 0 || !is_plain_float(scales.dtype())) fail_scales(name, codes, scales);
  const auto rows = shape[shape.size() - 2];
  const auto columns = shape.back();
  const auto matrices = codes.numel() / (rows * columns);
  const bool has_grid = scales.shape().size() == shape.size();
  const auto down = has_grid ? scales.shape()[shape.size() - 2] : 1;
  const auto across = has_grid ? scales.shape().back() : 1;
  const auto height = block_size(settings, 0, rows, down);
  const auto width = block_size(settings, 1, columns, across);
  if (height == 0 || width == 0 || scales.numel() != matrices * down * across) fail_scales(name, codes, scales);

  const auto flat = codes.reshape({matrices * rows, columns});
  const auto read = [=](std::int64_t begin, std::int64_t count) {
    const auto places = at::arange(begin, begin + count, at::kLong);
    const auto grid_rows = places.div(rows, "floor") * down + places.remainder(rows).div(height, "floor");
    const auto factors = scales.load().to(at::kFloat).reshape({-1, across}).index_select(0, grid_rows);
    const auto values = flat.rows(begin, count).load().to(at::kFloat);
    for (std::int64_t i = 0; i < across; ++i) values.slice(1, i * width, (i + 1) * width).mul_(factors.narrow(1, i, 1));
    return values.to(scalar_type_of(dtype));
  };
  return LazyTensor::from_rows(dtype, flat.shape(), read).reshape(shape);
}

/// For each byte its two E2M1 values, the lower half's first: [256, 2].
at::Tensor fp4_pairs() {
  const auto sizes = at::tensor({0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F});
  const auto values = at::cat({sizes, -sizes});
  return at::stack({values.repeat({16}), values.repeat_interleave(16)}, 1);
}

/// `blocks` [experts, out, in / 32, 16] and a power of two for each give [experts, in, out].
LazyTensor from_mxfp4(const std::string& name, const LazyTensor& blocks, const LazyTensor& scales) {
  constexpr std::int64_t kGroup = 32;
  const auto& shape = blocks.shape();
  if (shape.size() != 4 || shape[3] != kGroup / 2 || blocks.numel() == 0 || blocks.dtype() != DType::U8 ||
      scales.dtype() != DType::U8 || scales.shape() != Shape(shape.begin(), shape.end() - 1))
    fail_scales(name, blocks, scales);
  const auto inputs = shape[2] * kGroup;
  const auto read = [=, pairs = fp4_pairs()](std::int64_t begin, std::int64_t count) {
    std::vector<at::Tensor> parts;
    for (auto row = begin; row < begin + count; row += parts.back().size(0)) {
      const auto first = row % inputs;
      const auto size = std::min(inputs - first, begin + count - row);
      const auto groups = [&](const LazyTensor& all) {
        return all.rows(row / inputs, 1).map()[0].slice(1, first / kGroup, at::divup(first + size, kGroup));
      };
      const auto powers = (groups(scales).to(at::kFloat) - 127).exp2().unsqueeze(2);
      const auto values = at::embedding(pairs, groups(blocks).to(at::kInt)).flatten(2).mul_(powers).flatten(1);
      parts.push_back(values.narrow(1, first % kGroup, size).to(at::kBFloat16).t());
    }
    return at::cat(parts).contiguous();
  };
  return LazyTensor::from_rows(DType::BF16, {shape[0] * inputs, shape[1]}, read).reshape({shape[0], inputs, shape[1]});
}

}  // namespace

Checkpoint dequantized(Checkpoint checkpoint, DType dtype) {
  auto config = checkpoint.config();
  const auto settings = config.value(kSettingsKey, OrderedJson());
  const auto method = settings.is_object() ? settings.value("quant_method", OrderedJson()) : OrderedJson();
  if (method != "fp8" && method != "mxfp4") return checkpoint;

  const auto stored = checkpoint;
  const auto take = [&](const std::string& name) {
    checkpoint.tensors.erase(name);
    checkpoint.shard_of.erase(name);
    return stored.tensor(name);
  };
  for (const auto& [name, tensor] : stored.tensors) {
    if (tensor.dtype() == DType::F8_E4M3) {
      checkpoint.tensors[name] = from_fp8(name, tensor, take(name + "_scale_inv"), settings, dtype);
    } else if (name.ends_with("activation_scale")) {  // Activations are not quantised.
      take(name);
    } else if (method == "mxfp4" && name.ends_with("_blocks")) {
      const auto stack = name.substr(0, name.rfind('_'));
      checkpoint.tensors[stack] = from_mxfp4(name, take(name), take(stack + "_scales"));
      if (stored.shard_of.contains(name)) checkpoint.shard_of[stack] = stored.shard_of.at(name);
    }
  }
  config.erase(kSettingsKey);
  checkpoint.set_config(config);
  return checkpoint;
}

}  // namespace tokengraft
