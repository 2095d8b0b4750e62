#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft {

/// The element types of safetensors, in its spelling.
enum class DType : std::uint8_t {
  BOOL,
  U8,
  I8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  C64,
  F8_E4M3,
  F8_E5M2,
  F8_E4M3FNUZ,
  F8_E5M2FNUZ,
  F8_E8M0,
  F4,
  F6_E2M3,
  F6_E3M2,
};

using Shape = std::vector<std::int64_t>;

std::string_view dtype_name(DType dtype);
std::optional<DType> find_dtype(std::string_view name);
int dtype_bits(DType dtype);

/// F16, BF16, F32 or F64: the types that hold weights as they are, with no scale beside them.
bool is_plain_float(DType dtype);

/// "bf16", "f16" or "f32", or PyTorch's names for them, in any letter case.
DType parse_float_dtype(std::string_view name);

/// Empty if a size is negative, the product overflows, or the elements do not fill whole bytes.
std::optional<std::uint64_t> byte_size(DType dtype, const Shape& shape);

/// "[3, 4]"
std::string shape_text(const Shape& shape);

}  // namespace tokengraft
