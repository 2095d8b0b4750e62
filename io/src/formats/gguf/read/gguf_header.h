#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/io/bytes.h"

#include "formats/gguf/block_types.h"

namespace tokengraft {

inline constexpr std::string_view kGgufMagic = "GGUF";

inline constexpr std::uint64_t kMaxGgufHeaderBytes = std::uint64_t{256} << 20;
inline constexpr std::uint64_t kMaxGgufKeys = 1 << 16;
inline constexpr std::uint64_t kMaxGgufTensors = 1 << 18;
inline constexpr std::uint64_t kMaxGgufItems = 1 << 24;  ///< Of an array that is read.

/// By the format's numbers.
enum class GgufType : std::uint8_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

struct GgufKey {
  std::string_view name;
  GgufType type = GgufType::u8;
  GgufType item_type = GgufType::u8;  ///< Of an array's items, or else `type`.
  std::uint64_t count = 1;            ///< Of an array's items.
  std::string_view items;             ///< The raw value, without an array's type and count.
  std::string_view entry;             ///< All of it as the file has it, from the name's length on.
};

struct StoredTensor {
  std::string name;
  BlockType type = BlockType::f32;
  Shape shape;  ///< In our order: the last axis is a row.
  Bytes bytes;
};

/// The checked header of a GGUF file, version 2 or 3. Copies share the bytes that the keys point into.
class GgufHeader {
 public:
  /// Checks every key and tensor against the file's size, and reads no tensor. Errors name `what`.
  static GgufHeader read(const Bytes& file, const std::string& what);

  /// The same for the file at `path`, joined with the other parts of a split one.
  static GgufHeader open(const std::filesystem::path& path);

  std::string what;
  std::vector<GgufKey> keys;          ///< In the file's order. Of a split file, the first part's.
  std::vector<StoredTensor> tensors;  ///< In the order of the parts and of their lists.
  std::uint64_t alignment = 32;
  std::vector<std::filesystem::path> other_parts;

  /// Null if there is none.
  [[nodiscard]] const GgufKey* key(std::string_view name) const;
  [[nodiscard]] const StoredTensor* tensor(std::string_view name) const;

  /// Each gives nothing for an absent key, and throws for one of another kind.
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view name) const;
  [[nodiscard]] std::optional<double> number(std::string_view name) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view name) const;
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const;

  /// Each takes an array or one value, and gives none for an absent key. Booleans count as integers.
  [[nodiscard]] std::vector<std::int64_t> integers(std::string_view name) const;
  [[nodiscard]] std::vector<double> numbers(std::string_view name) const;
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view name) const;

 private:
  void list(StoredTensor added);
  [[noreturn]] void refuse_kind(std::string_view name, const char* expected) const;
  [[nodiscard]] bool has_single(std::string_view name) const;
  [[nodiscard]] const GgufKey* list_at(std::string_view name) const;

  std::shared_ptr<const std::string> content_;
  std::map<std::string_view, std::size_t> key_places_;
  std::map<std::string, std::size_t, std::less<>> tensor_places_;
};

}  // namespace tokengraft
