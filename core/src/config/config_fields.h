#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// Checked values from an object of config.json. A null is an absent value, unless a comment says otherwise.
class ConfigFields {
 public:
  static constexpr std::int64_t kMaxSize = (std::int64_t{1} << 31) - 1;
  static constexpr std::int64_t kMaxLayers = 4096;

  explicit ConfigFields(const OrderedJson& object, std::string path = "") : object_(&object), path_(std::move(path)) {}

  [[nodiscard]] bool has(const std::string& key) const { return find(key) != nullptr; }

  /// A whole number from `least` to `most`.
  [[nodiscard]] std::int64_t size(const std::string& key, std::int64_t fallback, std::int64_t least = 1,
                                  std::int64_t most = kMaxSize) const;

  /// A list of distinct whole numbers from `least` to `most`.
  [[nodiscard]] std::vector<std::int64_t> sizes(const std::string& key, std::vector<std::int64_t> fallback,
                                                std::int64_t least, std::int64_t most) const;

  /// As `size`, where a null means `if_null`.
  [[nodiscard]] std::int64_t nullable_size(const std::string& key, std::int64_t fallback, std::int64_t if_null) const;

  /// A finite number above zero. Without a fallback it must be there.
  [[nodiscard]] double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;

  /// As `positive`, where a null means 0.
  [[nodiscard]] double nullable_positive(const std::string& key, double fallback) const;

  /// A list of `count` finite numbers, none below `least`.
  [[nodiscard]] std::vector<double> numbers(const std::string& key, std::int64_t count, double least) const;

  [[nodiscard]] bool is(const std::string& key, const OrderedJson& value) const {
    return has(key) && *find(key) == value;
  }
  [[nodiscard]] std::vector<std::string> keys() const;

  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& key) const;

  /// Empty if absent.
  [[nodiscard]] ConfigFields object(const std::string& key) const;

  /// Refuses the option unless it is absent or has the value that changes nothing.
  void require_neutral(const std::string& key, const OrderedJson& neutral) const;

  /// For a valid value that we cannot run.
  [[noreturn]] void refuse(const std::string& key, std::string_view supported) const;

  /// For a value that is not valid.
  [[noreturn]] void reject(const std::string& key, std::string_view expected) const;

 private:
  [[nodiscard]] const OrderedJson* find(const std::string& key) const;
  [[nodiscard]] std::string describe(const std::string& key) const;

  const OrderedJson* object_;
  std::string path_;
};

}  // namespace tokengraft
