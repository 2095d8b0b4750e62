#include "config/config_fields.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"

namespace tokengraft {

const OrderedJson* ConfigFields::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::string ConfigFields::describe(const std::string& key) const {
  const auto* value = find(key);
  const auto shown =
      value == nullptr ? "absent" : in_quotes(value->is_string() ? value->get<std::string>() : dump_json(*value));
  return concat("In the model's config, ", path_, key, " is ", shown);
}

void ConfigFields::refuse(const std::string& key, std::string_view supported) const {
  fail(ErrorKind::unsupported, describe(key), ", which tokengraft cannot run. Supported: ", supported, ".");
}

void ConfigFields::reject(const std::string& key, std::string_view expected) const {
  fail(ErrorKind::damaged, describe(key), ", but must be ", expected, ".");
}

std::int64_t ConfigFields::size(const std::string& key, std::int64_t fallback, std::int64_t least,
                                std::int64_t most) const {
  const auto* value = find(key);
  const double number = value == nullptr     ? static_cast<double>(fallback)
                        : value->is_number() ? value->get<double>()
                                             : -1;
  if (!(number >= static_cast<double>(least) && number <= static_cast<double>(most)) || number != std::floor(number)) {
    reject(key, concat("a whole number from ", least, " to ", most));
  }
  return static_cast<std::int64_t>(number);
}

std::vector<std::int64_t> ConfigFields::sizes(const std::string& key, std::vector<std::int64_t> fallback,
                                              std::int64_t least, std::int64_t most) const {
  const auto* value = find(key);
  if (value == nullptr) return fallback;
  const auto expected = concat("a list of distinct whole numbers from ", least, " to ", most);
  if (!value->is_array()) reject(key, expected);
  std::vector<std::int64_t> numbers;
  for (const auto& item : *value) {
    const auto number = item.is_number_integer() ? item.get<std::int64_t>() : least - 1;
    if (number < least || number > most || std::ranges::count(numbers, number) > 0) reject(key, expected);
    numbers.push_back(number);
  }
  return numbers;
}

std::int64_t ConfigFields::nullable_size(const std::string& key, std::int64_t fallback, std::int64_t if_null) const {
  return object_->contains(key) && !has(key) ? if_null : size(key, fallback);
}

double ConfigFields::positive(const std::string& key, std::optional<double> fallback) const {
  const auto* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
  if (!std::isfinite(number) || number <= 0) reject(key, "a number above zero");
  return number;
}

double ConfigFields::nullable_positive(const std::string& key, double fallback) const {
  return object_->contains(key) && !has(key) ? 0 : positive(key, fallback);
}

std::vector<double> ConfigFields::numbers(const std::string& key, std::int64_t count, double least) const {
  const auto* value = find(key);
  const auto fits = [&](const OrderedJson& item) {
    return item.is_number() && std::isfinite(item.get<double>()) && item.get<double>() >= least;
  };
  if (value == nullptr || !value->is_array() || std::ssize(*value) != count || !std::ranges::all_of(*value, fits))
    reject(key, concat("a list of ", count, " numbers, none below ", least));
  return value->get<std::vector<double>>();
}

std::vector<std::string> ConfigFields::keys() const {
  std::vector<std::string> all;
  for (const auto& item : object_->items()) all.push_back(item.key());
  return all;
}

bool ConfigFields::flag(const std::string& key, bool fallback) const {
  const auto* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "true or false");
  return value->get<bool>();
}

std::string ConfigFields::text(const std::string& key, const std::string& fallback) const {
  const auto* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_string()) reject(key, "a string");
  return value->get<std::string>();
}

std::vector<std::string> ConfigFields::texts(const std::string& key) const {
  const auto* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() ||
      !std::all_of(value->begin(), value->end(), [](const auto& item) { return item.is_string(); })) {
    reject(key, "a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

ConfigFields ConfigFields::object(const std::string& key) const {
  static const OrderedJson empty = OrderedJson::object();
  const auto* value = find(key);
  if (value != nullptr && !value->is_object()) reject(key, "an object");
  return ConfigFields(value != nullptr ? *value : empty, path_ + key + '.');
}

void ConfigFields::require_neutral(const std::string& key, const OrderedJson& neutral) const {
  if (const auto* value = find(key); value != nullptr && *value != neutral) refuse(key, dump_json(neutral));
}

}  // namespace tokengraft
