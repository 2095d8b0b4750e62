#include "data/messages.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "tokengraft/core/utf8.h"

#include "data/fields.h"
#include "data/python_literal.h"
#include "data/tool_nulls.h"

namespace tokengraft {
namespace {

constexpr const char* kCallRole = "function_call";

bool is_message_key(const std::string& key) {
  static const std::set<std::string> keys = {"role",          "from",         "content",
                                             "value",         "name",         "tool_calls",
                                             "function_call", "tool_call_id", "reasoning_content",
                                             "thinking",      "weight",       "train",
                                             "training",      "loss",         "loss_mask",
                                             "loss_scale",    "loss_weight",  "train_detail",
                                             "train_on_turn", "mask",         "masked"};
  return keys.contains(key);
}

std::string normal_role(const std::string& given) {
  static const std::map<std::string, std::string> roles = {{"system", "system"},
                                                           {"developer", "developer"},
                                                           {"user", "user"},
                                                           {"human", "user"},
                                                           {"assistant", "assistant"},
                                                           {"gpt", "assistant"},
                                                           {"chatgpt", "assistant"},
                                                           {"model", "assistant"},
                                                           {"bot", "assistant"},
                                                           {"ai", "assistant"},
                                                           {"tool", "tool"},
                                                           {"observation", "tool"},
                                                           {"function", "tool"},
                                                           {"function_response", "tool"},
                                                           {"function-response", "tool"},
                                                           {"tool_response", "tool"},
                                                           {"ipython", "ipython"},
                                                           {kCallRole, kCallRole},
                                                           {"function-call", kCallRole},
                                                           {"tool_call", kCallRole}};
  const auto found = roles.find(lower_case(given));
  return found == roles.end() ? given : found->second;
}

/// {"type": "function", "function": {"name", "arguments"}}, with the arguments as an object.
OrderedJson normal_call(OrderedJson call, const Fields& message) {
  drop_null_members(call);
  if (call.contains("function")) drop_null_members(call["function"]);
  if (call.contains("name") && !call.contains("function")) {
    OrderedJson wrapped = {{"type", "function"}};
    if (call.contains("id")) wrapped["id"] = call["id"];
    call.erase("id");
    call.erase("type");
    wrapped["function"] = std::move(call);
    call = std::move(wrapped);
  }
  if (!call.contains("function") || !call["function"].contains("name"))
    message.refuse(" has a tool call with no \"name\".");
  auto& function = call["function"];
  if (!function.contains("arguments") && function.contains("parameters"))
    function["arguments"] = function["parameters"];
  auto& arguments = function["arguments"];
  arguments = arguments.is_null() || arguments == OrderedJson("")
                  ? OrderedJson::object()
                  : unwrapped(std::move(arguments), message.what + ": a tool call's \"arguments\"");
  return call;
}

void add_calls(OrderedJson& calls, OrderedJson given, const Fields& message) {
  if (given.is_object()) given = OrderedJson::array({std::move(given)});
  for (auto& call : given) calls.push_back(normal_call(std::move(call), message));
}

/// What the message's keys say of learning it, if anything.
std::optional<bool> take_weight(Fields& message, bool is_assistant, bool is_prompt) {
  for (const char* key : {"train_detail", "mask"}) {
    if (is_prompt) message.take(key);
    if (message.filled(key)) message.refuse(" has \"", key, "\", which is not supported. Give \"weight\": 0 or 1.");
  }
  std::optional<bool> learned;
  for (const std::string key :
       {"weight", "loss_weight", "loss_scale", "loss_mask", "loss", "train", "training", "train_on_turn", "masked"}) {
    if (is_prompt) message.take(key);
    auto value = message.take_switch(key);
    if (value && key == "masked") value = !*value;
    // Exports fill in a weight of 1 everywhere, but `train` on another's turn asks for something.
    if (value == true && !is_assistant && key.starts_with("train"))
      message.refuse(" has \"", key,
                     "\" set, but only the assistant's turns can be learned. Use the form {\"text\"} to learn all.");
    if (value) learned = *value && learned.value_or(true);
  }
  return learned;
}

OrderedJson normal_message(OrderedJson given, std::string what, const Columns& columns, bool is_prompt) {
  for (const char* key : {"role", "content"}) {
    if (!columns.contains(key) || !given.contains(columns.at(key))) continue;
    auto value = std::move(given[columns.at(key)]);
    given.erase(columns.at(key));
    given[key] = std::move(value);
  }
  Fields fields(std::move(given), std::move(what), is_message_key);
  const char* role_key = fields.has("role") ? "role" : "from";
  if (!fields.has(role_key) || !fields.rest[role_key].is_string()) fields.refuse(" has no \"role\" string.");
  const char* content_key = fields.has("content") ? "content" : "value";
  if (fields.filled("content") && fields.filled("value")) fields.refuse(" has both \"content\" and \"value\".");
  auto role = normal_role(fields.take_text(role_key));
  auto calls = OrderedJson::array();
  if (role == kCallRole) {
    add_calls(calls, fields.take_structure(content_key), fields);
    role = "assistant";
  }
  for (const char* key : {"tool_calls", "function_call"}) add_calls(calls, fields.take_structure(key), fields);
  auto content = fields.take(content_key);
  for (auto& part : content) {
    if (content.is_array()) drop_null_members(part);
  }
  const bool speaks_otherwise = !calls.empty() || fields.has("tool_responses");
  if (content.is_null() && !speaks_otherwise) fields.refuse(" has neither \"content\" nor \"tool_calls\".");

  const bool is_assistant = role == "assistant";
  const auto learned = take_weight(fields, is_assistant, is_prompt);
  OrderedJson message = {{"role", std::move(role)}};
  message["content"] = content.is_null() ? OrderedJson("") : std::move(content);
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  message.update(fields.rest);
  if (is_assistant && learned == false) message["weight"] = 0;
  return message;
}

}  // namespace

OrderedJson normal_messages(OrderedJson messages, const std::string& what, const Columns& columns, bool is_prompt) {
  if (!messages.is_array()) fail(ErrorKind::damaged, what, ": \"messages\" must be a list.");
  for (std::size_t i = 0; i < messages.size(); ++i)
    messages[i] =
        normal_message(std::move(messages[i]), what + ": message " + std::to_string(i + 1), columns, is_prompt);
  return messages;
}

bool is_message_list(const OrderedJson& value, const Columns& columns) {
  if (!value.is_string()) return value.is_array();
  const auto& text = value.get_ref<const std::string&>();
  // One that is cut short is still no text to learn.
  const auto opens_with = [&](const char* start) { return text.starts_with(start); };
  const bool opens_as_messages = std::ranges::any_of(
      std::array{R"([{"role")", R"([{"content")", R"([{"from")", "[{'role'", "[{'content'", "[{'from'"}, opens_with);
  if (!opens_list_of(value, "{")) return opens_as_messages;
  const auto list = Json::parse(Json::accept(text) ? text : python_as_json(text), nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) return opens_as_messages;
  std::set<std::string> keys;
  for (const auto& item : list.front().items()) keys.insert(lower_case(item.key()));
  const auto has = [&](const std::string& key) {
    return keys.contains(key) || (columns.contains(key) && keys.contains(lower_case(columns.at(key))));
  };
  return (has("role") || has("from")) && (has("content") || has("value") || has("tool_calls"));
}

}  // namespace tokengraft
