#include "architectures/default_ids.h"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <string>

namespace tokengraft {
namespace {

using Pointer = OrderedJson::json_pointer;

struct DefaultsRow {
  std::string_view settings;  ///< "key=ids" and "key>nested type", each before a space.
  std::string_view types;     ///< Each before a space.
};

constexpr auto kDefaults = std::to_array<DefaultsRow>({
#include "architectures/default_ids.inc"
});

/// `image_token_index` and `image_token_id` are two names for one setting.
bool states(const OrderedJson& config, const std::string& key) {
  const auto stem = key.substr(0, key.rfind('_'));
  const auto role = key.substr(0, key.find('_'));
  return config.contains(key) || config.contains(stem + "_id") || config.contains(stem + "_index") ||
         (key == role + "_token_id" && config.contains(role + "_index"));
}

void fill(OrderedJson& config, std::string type, const Pointer& place, std::vector<Pointer>& filled) {
  if (config.contains("model_type") && config["model_type"].is_string() && config["model_type"] != OrderedJson(""))
    type = config["model_type"];
  const auto row = std::ranges::find_if(kDefaults, [&](const DefaultsRow& one) {
    return !type.empty() && (' ' + std::string(one.types)).find(' ' + type + ' ') != std::string::npos;
  });
  std::map<std::string, std::string> nested;
  std::istringstream words(row == kDefaults.end() ? "" : std::string(row->settings));
  for (std::string word; words >> word;) {
    const auto sign = word.find_first_of("=>");
    const auto key = word.substr(0, sign);
    if (word[sign] == '>') {
      nested[key] = word.substr(sign + 1);
    } else if (!states(config, key)) {
      config[key] = OrderedJson::parse(word.substr(sign + 1));
      filled.push_back(place / key);
    }
  }
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object()) fill(*item, nested[item.key()], place / item.key(), filled);
  }
}

}  // namespace

std::vector<Pointer> fill_in_default_ids(OrderedJson& config) {
  std::vector<Pointer> filled;
  fill(config, "", Pointer(), filled);
  return filled;
}

}  // namespace tokengraft
