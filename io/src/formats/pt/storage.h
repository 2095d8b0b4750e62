#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "tokengraft/io/bytes.h"

#include "formats/pt/pickle.h"

namespace tokengraft {

/// How a pickle names an element type: by a storage class in module `torch` or, where there is none, by a dtype.
struct TorchType {
  DType dtype;
  std::string_view name;

  [[nodiscard]] bool is_storage() const { return name.ends_with("Storage"); }
};

inline constexpr auto kTorchTypes = std::to_array<TorchType>({
    {DType::F32, "FloatStorage"},
    {DType::BF16, "BFloat16Storage"},
    {DType::F16, "HalfStorage"},
    {DType::F64, "DoubleStorage"},
    {DType::I64, "LongStorage"},
    {DType::I32, "IntStorage"},
    {DType::I16, "ShortStorage"},
    {DType::I8, "CharStorage"},
    {DType::U8, "ByteStorage"},
    {DType::BOOL, "BoolStorage"},
    {DType::C64, "ComplexFloatStorage"},
    {DType::U16, "uint16"},
    {DType::U32, "uint32"},
    {DType::U64, "uint64"},
    {DType::F8_E4M3, "float8_e4m3fn"},
    {DType::F8_E5M2, "float8_e5m2"},
    {DType::F8_E4M3FNUZ, "float8_e4m3fnuz"},
    {DType::F8_E5M2FNUZ, "float8_e5m2fnuz"},
    {DType::F8_E8M0, "float8_e8m0fnu"},
});

/// The element type that a storage class or a dtype stands for.
DType torch_dtype(const PickleObject& global, const std::string& what);

/// What a persistent id says of a storage.
struct StorageId {
  std::string key;
  DType dtype = DType::U8;
  std::int64_t count = 0;  ///< Elements.
  std::uint64_t size = 0;  ///< Bytes.
};

bool is_storage_id(const PickleObject& object);
StorageId parse_storage_id(const PickleObject& object, const std::string& what);

/// Offset and strides count elements.
struct StorageView {
  DType dtype = DType::U8;
  std::int64_t offset = 0;
  Shape shape;
  Shape strides;
};

/// A range of `storage` where the view is contiguous; else a tensor that gathers its rows as they are read.
/// Throws if the view leaves the storage.
LazyTensor view_storage(const Bytes& storage, const StorageView& view, const std::string& what);

}  // namespace tokengraft
