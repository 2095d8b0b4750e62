#include <algorithm>
#include <regex>
#include <set>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/config_checks.h"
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

/// The heights (axis 0) or widths of blocks that the config states, as transformers or compressed-tensors does.
std::set<std::int64_t> stated_block_sizes(const OrderedJson& settings, std::size_t axis) {
  std::set<std::int64_t> sizes;
  const auto add = [&](const OrderedJson& block) {
    if (block.is_array() && block.size() == 2 && block[axis].is_number_integer())
      sizes.insert(block[axis].get<std::int64_t>());
  };
  add(settings.value("weight_block_size", OrderedJson()));
  for (const auto& group : settings.value("config_groups", OrderedJson())) {
    if (!group.contains("weights") || !group["weights"].is_object()) continue;
    add(group["weights"].value("block_structure", OrderedJson()));
    if (const auto width = group["weights"].value("group_size", OrderedJson()); axis == 1 && width.is_number_integer())
      sizes.insert(width.get<std::int64_t>());
  }
  return sizes.empty() ? std::set<std::int64_t>{128} : sizes;
}

/// The height (axis 0) or width of the blocks of which `count` cover `size`, or 0 if they do not.
std::int64_t block_size(const OrderedJson& settings, std::size_t axis, std::int64_t size, std::int64_t count) {
  if (count == 1) return size;
  if (count == size) return 1;
  auto blocks = stated_block_sizes(settings, axis);
  std::erase_if(blocks, [&](auto block) { return block <= 0 || block >= size || at::divup(size, block) != count; });
  return blocks.size() == 1 ? *blocks.begin() : 0;
}

/// A matrix of FP8 or INT8 codes, or a stack of them, has a scale for each block of a grid, or one for all of it.
/// `zeros`, if any, are the codes that stand for 0, one for each scale.
LazyTensor from_scaled_codes(const std::string& name, const LazyTensor& codes, const LazyTensor& scales,
                             const std::optional<LazyTensor>& zeros, const OrderedJson& settings, DType dtype) {
  if (zeros && zeros->numel() != scales.numel()) fail_scales(name, codes, *zeros);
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
    const auto by_row = [&](const LazyTensor& grid) {
      return grid.load().to(at::kFloat).reshape({-1, across}).index_select(0, grid_rows);
    };
    const auto factors = by_row(scales);
    const auto offsets = zeros ? by_row(*zeros) : at::Tensor();
    const auto values = flat.rows(begin, count).load().to(at::kFloat);
    for (std::int64_t i = 0; i < across; ++i) {
      const auto block = values.slice(1, i * width, (i + 1) * width);
      if (zeros) block.sub_(offsets.narrow(1, i, 1));
      block.mul_(factors.narrow(1, i, 1));
    }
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

/// Whether a tensor says how to round activations or cached keys and values, which we leave as they are.
bool rounds_activations(const std::string& name) {
  static const std::regex part(R"(activation_scale$|\.(input|output|q|k|v|kv)_(scale|scale_ub|zero_point)$)");
  return std::regex_search(name, part);
}

}  // namespace

Checkpoint dequantized(Checkpoint checkpoint, DType dtype) {
  auto config = checkpoint.config();
  if (!has_widenable_weights(config)) return checkpoint;
  const auto settings = config[kSettingsKey];
  const auto& method = settings["quant_method"];

  const auto stored = checkpoint;
  const auto take = [&](const std::string& name) {
    checkpoint.tensors.erase(name);
    checkpoint.shard_of.erase(name);
    return stored.tensor(name);
  };
  for (const auto& [name, tensor] : stored.tensors) {
    const bool is_int8 = tensor.dtype() == DType::I8 && method == "compressed-tensors" && name.ends_with(".weight");
    if (rounds_activations(name)) {
      take(name);
    } else if ((tensor.dtype() == DType::F8_E4M3 || is_int8) && !name.ends_with("_zero_point")) {
      // Despite its name, a "scale_inv" multiplies too.
      const bool is_inv = method == "fp8" && !stored.tensors.contains(name + "_scale");
      const auto scales = take(name + (is_inv ? "_scale_inv" : "_scale"));
      const auto zeros =
          stored.tensors.contains(name + "_zero_point") ? std::optional(take(name + "_zero_point")) : std::nullopt;
      checkpoint.tensors[name] = from_scaled_codes(name, tensor, scales, zeros, settings, dtype);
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
