#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tokengraft/io/bytes.h"

#include "formats/gguf/block_types.h"

namespace tokengraft {

/// The GGUF container, version 3: typed settings, then tensors.
class GgufFile {
 public:
  /// Any other alignment than the default must also be among the settings.
  explicit GgufFile(std::uint64_t alignment = 32) : alignment_(alignment) {}

  /// `Value` is std::uint8_t, std::uint32_t, std::int32_t, float, bool, a string, or a vector of one of them. A key
  /// that is set again keeps its place.
  template <class Value>
  void set(const std::string& key, const Value& value) {
    std::string entry;
    put(entry, key);
    put(entry, type_code<Value>());
    put(entry, value);
    set_entry(key, std::move(entry));
  }

  /// llama.cpp reads every size and id as 32 bits.
  void set_size(const std::string& key, std::int64_t size) { set(key, static_cast<std::uint32_t>(size)); }

  /// `entry` is the key, its type and its value, as a file holds them.
  void set_entry(const std::string& key, std::string entry);

  void erase(const std::string& key);
  void erase_keys(const std::function<bool(std::string_view)>& chosen);

  /// In F32, F16 or BF16, or quantised from one of them.
  void add(const std::string& name, const LazyTensor& tensor, std::optional<BlockType> type = std::nullopt);

  void add_blocks(const std::string& name, const Shape& shape, BlockType type, const Bytes& blocks);

  [[nodiscard]] Bytes bytes() const;

 private:
  template <class Value>
  static constexpr bool kIsText = std::is_convertible_v<Value, std::string_view>;

  template <class Value>
  static constexpr std::uint32_t type_code() {
    if (std::is_same_v<Value, std::uint8_t>) return 0;
    if (std::is_same_v<Value, std::uint32_t>) return 4;
    if (std::is_same_v<Value, std::int32_t>) return 5;
    if (std::is_same_v<Value, float>) return 6;
    if (std::is_same_v<Value, bool>) return 7;
    static_assert(!std::is_arithmetic_v<Value> || sizeof(Value) <= 4);
    return kIsText<Value> ? 8 : 9;
  }

  template <class Value>
  static void put(std::string& out, const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      out.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (kIsText<Value>) {
      put(out, std::uint64_t{value.size()});
      out.append(value);
    } else {
      put(out, type_code<typename Value::value_type>());
      put(out, std::uint64_t{value.size()});
      for (const auto& item : value) put<typename Value::value_type>(out, item);
    }
  }

  void align(Bytes& bytes) const;

  std::uint64_t alignment_;
  std::vector<Bytes> entries_;                 ///< Empty where a key was erased.
  std::map<std::string, std::size_t> places_;  ///< In `entries_`.
  std::string tensor_list_;
  std::uint64_t tensor_count_ = 0;
  Bytes data_;
};

}  // namespace tokengraft
