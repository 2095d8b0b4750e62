#include "tokengraft/io/convert.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

LazyTensor checked_cast(const std::string& name, const LazyTensor& tensor, DType dtype) {
  const auto read = [name, dtype, flat = tensor.reshape({tensor.numel()})](std::int64_t begin, std::int64_t count) {
    const auto values = flat.rows(begin, count).map();
    auto cast = values.to(scalar_type_of(dtype));
    const auto [low, high] = at::aminmax(cast);
    if (!(low.isfinite() & high.isfinite()).item<bool>() && (cast.isinf() & values.isfinite()).any().item<bool>()) {
      fail(ErrorKind::mismatch, in_quotes(name), " holds values too large for ", dtype_name(dtype),
           ". Choose a dtype with a wider range.");
    }
    return cast;
  };
  return LazyTensor::from_rows(dtype, {tensor.numel()}, read).reshape(tensor.shape());
}

void set_dtype_keys(OrderedJson& config, const std::string& name) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object() && item.key() != "quantization_config") set_dtype_keys(*item, name);
    if (item->is_string() && (item.key() == "dtype" || item.key() == "torch_dtype")) *item = name;
  }
}

}  // namespace

Checkpoint with_dtype(Checkpoint checkpoint, DType dtype) {
  if (!is_plain_float(dtype))
    fail(ErrorKind::usage, "Cannot convert weights to ", dtype_name(dtype), ". Supported: bf16, f16, f32.");
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (is_plain_float(tensor.dtype()) && tensor.dtype() != dtype) tensor = checked_cast(name, tensor, dtype);
  }
  const auto before = checkpoint.config();
  auto config = before;
  set_dtype_keys(config, dtype == DType::BF16 ? "bfloat16" : concat("float", dtype_bits(dtype)));
  if (config != before) checkpoint.set_config(config);
  return checkpoint;
}

void convert(const Checkpoint& checkpoint, const std::filesystem::path& target, const ConvertOptions& options) {
  if (options.format != "safetensors")
    fail(ErrorKind::unsupported, "Unknown format ", in_quotes(options.format), ". Supported: safetensors.");
  const auto result = options.dtype ? with_dtype(checkpoint, *options.dtype) : checkpoint;
  if (target.extension() == ".safetensors") {
    save_file(safetensors_bytes({result.tensors, result.metadata}), target, options.write, {checkpoint.path});
  } else {
    save(result, target, {.force = options.write.force, .sync = options.write.sync});
  }
}

}  // namespace tokengraft
