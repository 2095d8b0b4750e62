#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

namespace tokengraft {
namespace {

struct DTypeInfo {
  std::string_view name;
  int bits;
};

/// In the order of the enumeration.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"BOOL", 8},    {"U8", 8},   {"I8", 8},      {"I16", 16},    {"U16", 16},        {"I32", 32},
    {"U32", 32},    {"I64", 64}, {"U64", 64},    {"F16", 16},    {"BF16", 16},       {"F32", 32},
    {"F64", 64},    {"C64", 64}, {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8}, {"F4", 4},   {"F6_E2M3", 6}, {"F6_E3M2", 6},
});

}  // namespace

std::string_view dtype_name(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)).name; }

int dtype_bits(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)).bits; }

std::optional<DType> find_dtype(std::string_view name) {
  const auto found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypes.begin());
}

bool is_plain_float(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::F32 || dtype == DType::F64;
}

DType parse_float_dtype(std::string_view name) {
  const auto lower = lower_case(name);
  if (lower == "bf16" || lower == "bfloat16") return DType::BF16;
  if (lower == "f16" || lower == "fp16" || lower == "float16") return DType::F16;
  if (lower == "f32" || lower == "fp32" || lower == "float32") return DType::F32;
  fail(ErrorKind::usage, "Unknown dtype ", in_quotes(name), ". Supported: bf16, f16, f32.");
}

std::optional<std::uint64_t> byte_size(DType dtype, const Shape& shape) {
  // Zeros are left out of the product, as LibTorch needs the strides of an empty tensor to fit too.
  std::int64_t bits = dtype_bits(dtype);
  for (const auto size : shape) {
    if (size < 0 || __builtin_mul_overflow(bits, std::max<std::int64_t>(size, 1), &bits)) return std::nullopt;
  }
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  if (bits % 8 != 0) return std::nullopt;
  return bits / 8;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const auto size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return '[' + text + ']';
}

}  // namespace tokengraft
