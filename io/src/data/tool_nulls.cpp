#include "data/tool_nulls.h"

#include <algorithm>
#include <functional>

namespace tokengraft {
namespace {

const OrderedJson& member_of(const OrderedJson& object, const std::string& key) {
  static const OrderedJson absent;
  return object.contains(key) ? object[key] : absent;
}

void drop_nulls_where(OrderedJson& object, const std::function<bool(const std::string& key)>& is_filler) {
  if (!object.is_object() || std::ranges::none_of(object, &OrderedJson::is_null)) return;
  auto kept = OrderedJson::object();
  for (auto& [key, value] : object.get_ref<OrderedJson::object_t&>()) {
    if (!value.is_null() || !is_filler(key)) kept.get_ref<OrderedJson::object_t&>().emplace_back(key, std::move(value));
  }
  object = std::move(kept);
}

bool admits_null(const OrderedJson& schema) {
  const auto says_null = [](const OrderedJson& type) { return type.is_string() && type == "null"; };
  return member_of(schema, "nullable") == true || std::ranges::any_of(member_of(schema, "type"), says_null) ||
         std::ranges::any_of(member_of(schema, "anyOf"), admits_null);
}

bool has_null_property(const OrderedJson& schema) {
  if (!schema.is_structured()) return false;
  return std::ranges::any_of(member_of(schema, "properties"), &OrderedJson::is_null) ||
         std::ranges::any_of(schema, has_null_property);
}

/// Null is a value of its own only for "default" and "const".
void clean_schema(OrderedJson& schema, bool is_filled, bool lists_properties = false) {
  if (!schema.is_structured()) return;
  const bool may_be_meant = !lists_properties && (!is_filled || admits_null(schema));
  drop_nulls_where(schema, [&](const std::string& key) {
    return !may_be_meant || (key != "default" && (key != "const" || is_filled));
  });
  for (const auto& item : schema.items()) {
    const bool is_value = !lists_properties && (item.key() == "default" || item.key() == "const");
    if (!is_value || is_filled) clean_schema(item.value(), is_filled, !lists_properties && item.key() == "properties");
  }
}

void clean_arguments(OrderedJson& value, const OrderedJson& schema, bool is_filled) {
  if (!value.is_structured()) return;
  const auto& declared = member_of(schema, "properties");
  drop_nulls_where(value,
                   [&](const std::string& key) { return declared.is_object() ? !declared.contains(key) : is_filled; });
  for (const auto& item : value.items())
    clean_arguments(item.value(), value.is_array() ? member_of(schema, "items") : member_of(declared, item.key()),
                    is_filled);
}

/// Null if no tool has that name.
OrderedJson arguments_schema(const OrderedJson& tools, const OrderedJson& name) {
  for (const auto& tool : tools) {
    const auto& function = tool.contains("function") ? tool["function"] : tool;
    if (member_of(function, "name") != name) continue;
    const auto& given = member_of(function, function.contains("input_schema") ? "input_schema" : "parameters");
    if (given.contains("properties")) return given;
    // Some data sets list the parameters with no schema around them.
    return {{"properties", given.is_object() ? given : OrderedJson::object()}};
  }
  return nullptr;
}

}  // namespace

void drop_null_members(OrderedJson& object) {
  drop_nulls_where(object, [](const std::string& /*key*/) { return true; });
}

bool has_filler_nulls(const OrderedJson& messages) {
  return std::ranges::any_of(messages, [](const OrderedJson& turn) {
    return turn.contains("tool_calls") && turn["tool_calls"].is_null() && member_of(turn, "role") != "assistant";
  });
}

void drop_tool_nulls(OrderedJson& messages, OrderedJson& tools, bool is_filled) {
  is_filled = is_filled || has_null_property(tools);
  clean_schema(tools, is_filled);
  for (auto& turn : messages) {
    if (!turn.contains("tool_calls")) continue;
    for (auto& call : turn["tool_calls"]) {
      auto& function = call["function"];
      const auto schema = arguments_schema(tools, function["name"]);
      clean_arguments(function["arguments"], schema, is_filled);
    }
  }
}

}  // namespace tokengraft
