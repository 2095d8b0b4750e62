#include "tokengraft/io/slice.h"

#include <cmath>

#include <ATen/ops/empty.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

at::Tensor read_bits(const Bytes& bytes, std::int64_t start, std::int64_t length) {
  const std::string packed = bytes.slice(start / 8, (start + length + 7) / 8 - start / 8).text();
  at::Tensor bits = at::empty({length}, at::kByte);
  auto* out = bits.mutable_data_ptr<std::uint8_t>();
  for (std::int64_t i = 0, bit = start % 8; i < length; ++i, ++bit) out[i] = packed[bit / 8] >> bit % 8 & 1;
  return bits;
}

template <class Element, class Convert = std::identity>
Json array_of(const at::Tensor& vector, Convert convert = {}) {
  const at::Tensor values = vector.to(at::kCPU, c10::CppTypeToScalarType<Element>::value).contiguous();
  Json array = Json::array();
  for (const Element value : std::span(values.const_data_ptr<Element>(), values.numel()))
    array.push_back(convert(value));
  return array;
}

Json real_json(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

}  // namespace

at::Tensor read_slice(const Checkpoint& checkpoint, const std::string& name, const SliceOptions& options) {
  const LazyTensor& tensor = checkpoint.tensor(name);
  const auto [start, length, bits] = options;
  const char* unit = bits ? " bits" : " elements";
  if (bits && tensor.dtype() != DType::U8) {
    fail(ErrorKind::usage, "Bits can be read only from a U8 tensor, and ", in_quotes(name), " is ",
         dtype_name(tensor.dtype()), '.');
  }
  if (start < 0 || length < 0) {
    fail(ErrorKind::usage, "A slice's start and length may not be negative; they are ", start, " and ", length, '.');
  }
  if (length > kMaxSliceLength) {
    fail(ErrorKind::limit, "A slice of ", length, unit, " is past the limit of ", kMaxSliceLength,
         ". Read it in parts.");
  }
  if (const std::int64_t count = tensor.numel() * (bits ? 8 : 1); start > count - length) {
    fail(ErrorKind::usage, "A slice of ", length, unit, " from ", start, " is out of range: ", in_quotes(name), " has ",
         count, '.');
  }
  if (bits) return read_bits(tensor.bytes(), start, length);
  const auto width = static_cast<std::int64_t>(c10::elementSize(scalar_type_of(tensor.dtype())));
  return LazyTensor(tensor.dtype(), {length}, tensor.bytes().slice(start * width, length * width)).load();
}

Json values_json(const at::Tensor& vector) {
  if (vector.is_complex()) {
    return array_of<c10::complex<double>>(vector, [](c10::complex<double> value) {
      return Json::array({real_json(value.real()), real_json(value.imag())});
    });
  }
  if (vector.is_floating_point()) return array_of<double>(vector, real_json);
  if (vector.scalar_type() == at::kBool) return array_of<bool>(vector.view(at::kByte));
  return vector.scalar_type() == at::kUInt64 ? array_of<std::uint64_t>(vector) : array_of<std::int64_t>(vector);
}

}  // namespace tokengraft
