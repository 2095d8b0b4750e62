#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/output.h"

namespace tokengraft {

/// What `torch.save` stores: plain values and lazy tensors, in lists and dicts.
///
///     PtValue::Dict{{"count", 4}, {"tensors", PtValue::List{first, second}}}
class PtValue {
 public:
  /// A Python list, tuple or set.
  using List = std::vector<PtValue>;

  /// In the file's order. A key that is not a string is read as its text: 0 becomes "0".
  using Dict = std::vector<std::pair<std::string, PtValue>>;

  /// An object of any other class, of which only the name is kept.
  struct Opaque {
    std::string type;  ///< "argparse.Namespace"
  };

  /// None.
  PtValue() = default;
  template <std::same_as<bool> Bool>
  PtValue(Bool value) : value_(value) {}
  PtValue(int value) : value_(std::int64_t{value}) {}
  PtValue(std::int64_t value) : value_(value) {}
  PtValue(double value) : value_(value) {}
  PtValue(const char* value) : value_(std::string(value)) {}
  PtValue(std::string value) : value_(std::move(value)) {}
  PtValue(List value) : value_(std::move(value)) {}
  PtValue(Dict value) : value_(std::move(value)) {}
  PtValue(LazyTensor value) : value_(std::move(value)) {}
  PtValue(Opaque value) : value_(std::move(value)) {}

  [[nodiscard]] bool is_none() const { return value_.index() == 0; }

  /// Null unless it holds a `T`: bool, std::int64_t, double, std::string, List, Dict, LazyTensor or Opaque.
  template <class T>
  [[nodiscard]] const T* get_if() const {
    return std::get_if<T>(&value_);
  }

  /// Throws "`what` is a list, not a tensor" unless it holds a `T`.
  template <class T>
  [[nodiscard]] const T& as(std::string_view what) const {
    if (const T* held = get_if<T>()) return *held;
    refuse(what, PtValue(T{}));
  }

  /// Null unless this is a dict that has `key`.
  [[nodiscard]] const PtValue* find(std::string_view key) const;

  /// Throws, naming `what` and the keys that it has, unless this is a dict that has `key`.
  [[nodiscard]] const PtValue& at(std::string_view key, std::string_view what) const;

  /// For messages: "a tensor", "an integer", "an object of class 'argparse.Namespace'".
  [[nodiscard]] std::string description() const;

 private:
  [[noreturn]] void refuse(std::string_view what, const PtValue& expected) const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Dict, LazyTensor, Opaque> value_;
};

/// Reads the structure of a `torch.save` file, in either layout, and none of its tensors' data. Nothing in the file
/// is ever run: one that asks for a call to anything but a known builder of data is refused.
PtValue open_pt(const std::filesystem::path& path);

/// Every tensor in `value`, named by its keys and list indices joined by dots. A bare tensor is named "tensor".
/// Throws if two get one name.
TensorMap flatten_tensors(const PtValue& value);

/// Tensors and opaque objects become null.
OrderedJson plain_json(const PtValue& value);

/// The bytes of a file that `torch.load(weights_only=True)` reads as `value`, which may hold nothing opaque.
/// Reads each tensor once, for its checksum, and again when the bytes are read.
Bytes pt_bytes(const PtValue& value);

/// Writes `pt_bytes` atomically, in bounded memory.
void save_pt(const PtValue& value, const std::filesystem::path& target, const WriteOptions& options = {},
             const std::vector<std::filesystem::path>& sources = {});

}  // namespace tokengraft
