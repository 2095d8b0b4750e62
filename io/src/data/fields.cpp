#include "data/fields.h"

#include "tokengraft/core/utf8.h"

#include "data/python_literal.h"

namespace tokengraft {

OrderedJson unwrapped(OrderedJson value, const std::string& what) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  const auto first = text.find_first_not_of(" \t\n");
  if (first == std::string::npos || (text[first] != '[' && text[first] != '{')) return value;
  try {
    return parse_record(text, what);
  } catch (const Error&) {
    const auto respelled = python_as_json(text);
    if (!Json::accept(respelled)) throw;
    return parse_record(respelled, what);
  }
}

bool opens_list_of(const OrderedJson& value, std::string_view starts) {
  if (!value.is_string()) return false;
  constexpr const char* kSpace = " \t\n";
  const auto& text = value.get_ref<const std::string&>();
  const auto first = text.find_first_not_of(kSpace);
  return first != std::string::npos && text[first] == '[' && text[text.find_last_not_of(kSpace)] == ']' &&
         starts.find(text[text.find_first_not_of(kSpace, first + 1)]) != std::string_view::npos;
}

std::optional<bool> as_switch(const OrderedJson& value) {
  auto text = value.is_string() ? lower_case(value.get<std::string>()) : value.dump();
  std::erase(text, ' ');
  if (text == "1" || text == "1.0" || text == "true") return true;
  if (text == "0" || text == "0.0" || text == "false") return false;
  return std::nullopt;
}

Fields::Fields(OrderedJson object, std::string name, bool (*known)(const std::string&)) : what(std::move(name)) {
  if (!object.is_object()) refuse(" is a JSON ", object.type_name(), ", not an object.");
  auto& members = rest.get_ref<OrderedJson::object_t&>();
  for (auto& [key, value] : object.get_ref<OrderedJson::object_t&>()) {
    if (value.is_null()) continue;
    const auto lower = lower_case(key);
    const bool is_known = known(lower);
    if (is_known && has(lower)) refuse(" has \"", lower, "\" twice, in different letter case.");
    members.emplace_back(is_known ? lower : key, std::move(value));
  }
}

bool Fields::filled(const std::string& key) const {
  const auto found = rest.find(key);
  return found != rest.end() && !(found->is_string() ? found->get_ref<const std::string&>().empty() : found->empty());
}

OrderedJson Fields::take(const std::string& key) {
  const auto found = rest.find(key);
  if (found == rest.end()) return nullptr;
  auto value = std::move(*found);
  rest.erase(key);
  return value;
}

std::string Fields::take_text(const std::string& key) {
  auto value = take(key);
  if (!value.is_string()) refuse(": \"", key, "\" must be a string.");
  return std::move(value.get_ref<std::string&>());
}

OrderedJson Fields::take_structure(const std::string& key) {
  auto value = take(key);
  if (value.is_null() || value == OrderedJson("")) return nullptr;
  if (value.is_string()) value = unwrapped(std::move(value), concat(what, ": \"", key, '"'));
  if (!value.is_structured()) refuse(": \"", key, "\" must be a list.");
  if (!value.is_array()) return value;
  for (auto& item : value) {
    if (item.is_string()) item = unwrapped(std::move(item), concat(what, ": an item of \"", key, '"'));
  }
  return value;
}

std::optional<bool> Fields::take_switch(const std::string& key) {
  const auto value = take(key);
  if (value.is_null() || value == OrderedJson("")) return std::nullopt;
  if (const auto known = as_switch(value)) return known;
  refuse(": \"", key, "\" is ", in_quotes(value.is_string() ? value.get<std::string>() : value.dump()),
         ", but only 0 and 1 are supported.");
}

}  // namespace tokengraft
