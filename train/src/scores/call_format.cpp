#include "scores/call_format.h"

#include <algorithm>

#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/trial_chats.h"
#include "tokengraft/io/without_space.h"

namespace tokengraft {
namespace {

constexpr auto kAbsent = std::string_view::npos;
constexpr std::string_view kSampleKey = "kzk";
constexpr std::string_view kSampleValue = "vzv";

Json sample_calls() { return Json::array({{{"name", kAnswer}, {"arguments", {{kSampleKey, kSampleValue}}}}}); }

/// The reply in which the template makes that call; empty if it makes none.
std::string sample_reply(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  const ChatEncoder encoder(checkpoint, tokenizer);
  const OrderedJson parameters = {{"type", "object"}, {"properties", OrderedJson::object()}};
  const OrderedJson tool = {{"type", "function"},
                            {"function", {{"name", "f"}, {"description", "f"}, {"parameters", parameters}}}};
  const auto messages =
      OrderedJson::array({chat_message("user", kQuestion), chat_call(kAnswer, {{kSampleKey, kSampleValue}})});
  const auto chat = encoder.render(encoder.fitted(messages), {.variables = {{"tools", OrderedJson::array({tool})}}});
  if (chat.assistant.empty()) return "";
  return chat.text.substr(chat.assistant.front().begin, chat.assistant.back().end - chat.assistant.front().begin);
}

/// From the last tag of `text` on, or all of it if it has none.
std::string last_tag(std::string_view text) {
  const auto tag = text.rfind('<');
  return std::string(without_space(tag == kAbsent ? text : text.substr(tag)));
}

void skip_any(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// Moves on to where `part` next begins, or returns false.
bool skip_to(std::string_view& text, std::string_view part) {
  const auto place = text.find(part);
  if (place != kAbsent) text.remove_prefix(place);
  return place != kAbsent;
}

std::string_view take_name(std::string_view& text) {
  const auto name = text.substr(0, text.find_first_of(" \t\r\n<>[](){}\"',;"));
  text.remove_prefix(name.size());
  return name;
}

/// Text between tags does not show its type, so what reads as another value than a string is one.
Json tagged_value(std::string_view text) {
  const auto listed = '[' + std::string(text) + ']';
  std::string_view rest = listed;
  const auto values = LiteralSyntax{.is_json = false}.take(rest);
  return values && rest.empty() && values->size() == 1 && !values->front().is_string() ? values->front() : Json(text);
}

}  // namespace

CallFormat::CallFormat(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer || chat_template_sources(checkpoint).empty()) return;
  const auto sample = unless_refused([&] { return sample_reply(checkpoint, *tokenizer); }).value_or("");
  const auto key = sample.find(kSampleKey);
  if (key == kAbsent || sample.find(kSampleValue, key) == kAbsent || sample.find(kAnswer) == kAbsent) return;
  CallFormat learned;
  if (!learned.learn_record(sample)) learned.learn_named(sample);
  if (Json(learned.read(sample)) == sample_calls()) *this = std::move(learned);
}

bool CallFormat::learn_record(std::string_view sample) {
  const auto key = sample.find(kSampleKey);
  for (auto begin = sample.find('{'); begin < key; begin = sample.find('{', begin + 1)) {
    auto rest = sample.substr(begin);
    const auto record = LiteralSyntax{.is_json = false}.take(rest);
    if (!record || std::ranges::count(*record, Json(kAnswer)) == 0) continue;
    for (const auto& entry : record->items()) {
      if (entry.value() == kAnswer) name_key_ = entry.key();
      if (entry.value().dump().find(kSampleKey) != kAbsent) arguments_key_ = entry.key();
    }
    syntax_.is_json = Json::accept(sample.substr(begin, sample.size() - rest.size() - begin));
    const auto before = sample.substr(0, begin);
    opener_ = last_tag(before.substr(0, before.find_last_not_of(" \t\r\n[") + 1));
    return true;
  }
  return false;
}

void CallFormat::learn_named(std::string_view sample) {
  const auto key = sample.find(kSampleKey);
  const auto value = sample.find(kSampleValue, key);
  const auto name = sample.rfind(kAnswer, key);
  if (name == kAbsent) return;
  opener_ = last_tag(sample.substr(0, name));
  auto lead = sample.substr(0, key).substr(name);
  lead.remove_prefix(std::string_view(kAnswer).size());
  const auto between = sample.substr(0, value).substr(key + kSampleKey.size());
  const auto after = sample.substr(value + kSampleValue.size());
  if (lead.find('{') != kAbsent) {
    shape_ = Shape::object;
    auto rest = sample.substr(sample.rfind('{', key));
    syntax_.is_json = syntax_.take(rest).has_value();
    if (between.find('<') != kAbsent) syntax_.quote = last_tag(between);
  } else if (without_space(lead) == "(") {
    shape_ = Shape::keywords;
    syntax_.is_json = false;
  } else if (!between.empty()) {
    shape_ = Shape::tags;
    key_opener_ = last_tag(lead);
    key_end_ = between.front();
    tags_before_value_ = std::ranges::count(between, '>');
    value_closer_ = without_space(after.substr(0, after.find('>') + 1));
  }
}

std::vector<Json> CallFormat::read(std::string_view reply) const {
  std::vector<Json> calls;
  // With no opener, the first record begins the calls.
  const std::string_view start = opener_.empty() && shape_ == Shape::record ? "{" : std::string_view(opener_);
  while ((calls.empty() || !opener_.empty()) && skip_to(reply, start)) {
    reply.remove_prefix(opener_.size());
    skip_any(reply, kSpace);
    for (bool goes_on = true; goes_on; goes_on = reach_next(reply)) {
      if (!(shape_ == Shape::record ? take_records(reply, calls) : take_named(reply, calls))) return {};
    }
  }
  return calls;
}

bool CallFormat::opens_call(std::string_view reply) const {
  if (!opener_.empty()) return skip_to(reply, opener_);
  return shape_ == Shape::record && skip_to(reply, "{") && reply.find(name_key_) != kAbsent &&
         reply.find(arguments_key_) != kAbsent;
}

bool CallFormat::reach_next(std::string_view& text) const {
  auto next = text;
  skip_any(next, " \t\r\n,;");
  auto rest = next;
  const bool follows = shape_ == Shape::record
                           ? next.starts_with('{')
                           : shape_ == Shape::keywords && !take_name(rest).empty() && rest.starts_with('(');
  if (follows) text = next;
  return follows;
}

bool CallFormat::take_records(std::string_view& text, std::vector<Json>& calls) const {
  const auto value = syntax_.take(text);
  if (!value || value->empty()) return false;
  for (const auto& record : value->is_array() ? *value : Json::array({*value})) {
    if (!record.contains(name_key_) || !record.contains(arguments_key_)) return false;
    auto arguments = record[arguments_key_];
    if (arguments.is_string()) {
      std::string_view inner = record[arguments_key_].get_ref<const std::string&>();
      arguments = syntax_.take(inner).value_or(arguments);
    }
    calls.push_back({{"name", record[name_key_]}, {"arguments", std::move(arguments)}});
  }
  return true;
}

bool CallFormat::take_named(std::string_view& text, std::vector<Json>& calls) const {
  const auto name = take_name(text);
  if (name.empty() || (shape_ == Shape::object && !skip_to(text, "{"))) return false;
  const auto arguments = shape_ == Shape::tags ? take_tags(text) : syntax_.take(text);
  if (arguments) calls.push_back({{"name", name}, {"arguments", *arguments}});
  return arguments.has_value();
}

std::optional<Json> CallFormat::take_tags(std::string_view& text) const {
  auto arguments = Json::object();
  while (skip_to(text, "<") && !key_opener_.empty() && text.starts_with(key_opener_)) {
    text.remove_prefix(key_opener_.size());
    const std::string key(without_space(text.substr(0, text.find(key_end_))));
    for (std::int64_t tag = 0; tag < tags_before_value_; ++tag) {
      if (!skip_to(text, ">")) return std::nullopt;
      text.remove_prefix(1);
    }
    const auto end = text.find(value_closer_);
    if (end == kAbsent) return std::nullopt;
    arguments[key] = tagged_value(without_space(text.substr(0, end)));
    text.remove_prefix(end + value_closer_.size());
  }
  return std::optional<Json>(std::in_place, std::move(arguments));
}

}  // namespace tokengraft
