#pragma once

#include <optional>
#include <string>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"

namespace tokengraft {

/// A record or a message, with its keys in lower case and without its nulls. A key is gone once it is taken.
class Fields {
 public:
  /// Keys that are not `known` keep their spelling. Errors name `what`.
  Fields(OrderedJson object, std::string what, bool (*known)(const std::string& key));

  [[nodiscard]] bool has(const std::string& key) const { return rest.contains(key); }
  /// Whether it holds more than an empty string or list, which is what a table has for no value.
  [[nodiscard]] bool filled(const std::string& key) const;

  /// Null if it is not there.
  OrderedJson take(const std::string& key);
  std::string take_text(const std::string& key);
  /// A list or an object, which may be written within a string, as may a list's items. Null if there is none.
  OrderedJson take_structure(const std::string& key);
  /// 1 or 0, true or false, or either in a string.
  std::optional<bool> take_switch(const std::string& key);

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorKind::damaged, what, parts...);
  }

  OrderedJson rest = OrderedJson::object();
  std::string what;
};

/// The list or object that a string holds, as JSON or as Python prints it; any other value as it is.
OrderedJson unwrapped(OrderedJson value, const std::string& what);

/// Whether `value` is a string in square brackets, whose first item starts with one of `starts`.
bool opens_list_of(const OrderedJson& value, std::string_view starts);

/// Of 1 or 0, true or false, or either in a string.
std::optional<bool> as_switch(const OrderedJson& value);

}  // namespace tokengraft
