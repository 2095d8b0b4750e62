#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "tokengraft/io/bytes.h"

#include "formats/gguf/block_types.h"

namespace tokengraft {

/// The GGUF container, version 3: typed settings, then tensors.
class GgufFile {
 public:
  /// `Value` is std::uint8_t, std::uint32_t, std::int32_t, float, bool, std::string, or a vector of one of them.
  template <class Value>
  void set(const std::string& key, const Value& value) {
    put(settings_, key);
    put(settings_, type_code<Value>());
    put(settings_, value);
    ++setting_count_;
  }

  /// llama.cpp reads every size and id as 32 bits.
  void set_size(const std::string& key, std::int64_t size) { set(key, static_cast<std::uint32_t>(size)); }

  /// In F32, F16 or BF16, or quantised from one of them.
  void add(const std::string& name, const LazyTensor& tensor, std::optional<BlockType> type = std::nullopt);

  [[nodiscard]] Bytes bytes() const;

 private:
  template <class Value>
  static constexpr std::uint32_t type_code() {
    if (std::is_same_v<Value, std::uint8_t>) return 0;
    if (std::is_same_v<Value, std::uint32_t>) return 4;
    if (std::is_same_v<Value, std::int32_t>) return 5;
    if (std::is_same_v<Value, float>) return 6;
    if (std::is_same_v<Value, bool>) return 7;
    static_assert(!std::is_arithmetic_v<Value> || sizeof(Value) <= 4);
    return std::is_same_v<Value, std::string> ? 8 : 9;
  }

  template <class Value>
  static void put(std::string& out, const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      out.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      if (!std::is_same_v<Value, std::string>) put(out, type_code<typename Value::value_type>());
      put(out, std::uint64_t{value.size()});
      for (const auto& item : value) put<typename Value::value_type>(out, item);
    }
  }

  std::string settings_;
  std::string tensor_list_;
  std::uint64_t setting_count_ = 0;
  std::uint64_t tensor_count_ = 0;
  Bytes data_;
};

}  // namespace tokengraft
