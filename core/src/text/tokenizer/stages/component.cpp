#include "text/tokenizer/stages/component.h"

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft::tokenizing {

Component::Component(const OrderedJson& value, std::string path) : value_(&value), path_(std::move(path)) {
  if (!value.is_object()) {
    fail(ErrorKind::damaged, "tokenizer.json: ", path_, " must be an object, not ", value.type_name(), ".");
  }
}

std::vector<Component> Component::steps(const OrderedJson& pipeline, const std::string& stage, const char* list_key) {
  std::vector<Component> out;
  const auto found = pipeline.find(stage);
  if (found != pipeline.end() && !found->is_null()) Component(*found, stage).flatten(list_key, out);
  return out;
}

void Component::flatten(const char* list_key, std::vector<Component>& out) const {
  if (text("type") != "Sequence") return out.push_back(*this);
  for (const auto& step : children(list_key)) step.flatten(list_key, out);
}

const OrderedJson& Component::at(const std::string& key) const {
  static const OrderedJson kAbsent;
  const auto found = value_->find(key);
  return found == value_->end() ? kAbsent : *found;
}

bool Component::has(const std::string& key) const { return !at(key).is_null(); }

void Component::refuse(const std::string& key, std::string_view expected) const {
  fail(ErrorKind::damaged, "tokenizer.json: ", path_, ".", printable(key), " must be ", expected, ", but is ",
       has(key) ? in_quotes(at(key).dump()) : "missing", ".");
}

std::string Component::text(const std::string& key, std::optional<std::string_view> otherwise) const {
  if (otherwise && !has(key)) return std::string(*otherwise);
  if (!at(key).is_string()) refuse(key, "a string");
  return at(key).get<std::string>();
}

std::string Component::character(const std::string& key) const {
  auto value = text(key);
  if (value.empty() || first_character(value).size != value.size()) refuse(key, "one character");
  return value;
}

bool Component::flag(const std::string& key, bool otherwise) const {
  if (!has(key)) return otherwise;
  if (!at(key).is_boolean()) refuse(key, "true or false");
  return at(key).get<bool>();
}

std::int32_t Component::to_number(const OrderedJson& value, const std::string& key) const {
  if (!value.is_number_integer() || value.get<std::uint64_t>() >= kMaxTokenIds) {
    refuse(key, concat("whole, from 0 and below ", kMaxTokenIds));
  }
  return value.get<std::int32_t>();
}

std::int32_t Component::number(const std::string& key, std::optional<std::int32_t> otherwise) const {
  return otherwise && !has(key) ? *otherwise : to_number(at(key), key);
}

std::vector<std::int32_t> Component::numbers(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, "a list");
  std::vector<std::int32_t> out;
  for (const auto& value : at(key)) {
    if (!value.is_string()) out.push_back(to_number(value, key));
  }
  return out;
}

Component Component::child(const std::string& key) const { return {at(key), path_ + "." + printable(key)}; }

std::vector<Component> Component::children(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, "a list");
  std::vector<Component> out;
  for (const auto& value : at(key)) out.emplace_back(value, path_ + "." + key + "[" + std::to_string(out.size()) + "]");
  return out;
}

}  // namespace tokengraft::tokenizing
