#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/template/value.h"

namespace tokengraft::jinja {

struct Arguments {
  std::span<const Value> values;
  std::span<const std::string> keywords;  ///< The names of the last values.

  [[nodiscard]] std::span<const Value> positional() const { return values.first(values.size() - keywords.size()); }

  /// Fills one slot for each of `parameters`, as Python would. An argument that fits none is refused.
  void bind(std::span<const std::string_view> parameters, std::span<std::optional<Value>> slots) const;

  /// `const auto [old, count] = arguments.bind("old", "count")`. Those not given are unset.
  template <std::convertible_to<std::string_view>... Names>
  auto bind(Names... names) const {
    std::array<std::optional<Value>, sizeof...(Names)> slots;
    bind(std::array<std::string_view, sizeof...(Names)>{names...}, slots);
    return slots;
  }

  /// The only argument.
  [[nodiscard]] Value single(std::string_view name) const;
};

/// Each refuses a name that it does not know.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);
Value call_method(std::string_view name, const Value& subject, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);

bool is_function(std::string_view name);

}  // namespace tokengraft::jinja
