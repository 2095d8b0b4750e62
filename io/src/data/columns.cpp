#include "data/columns.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {

const std::string* mapped_key(const std::string& name, const Columns& columns) {
  const auto found = std::ranges::find_if(
      columns, [&](const auto& item) { return !name.empty() && lower_case(item.second) == lower_case(name); });
  return found == columns.end() ? nullptr : &found->first;
}

OrderedJson renamed(OrderedJson record, const Columns& columns, Keys& found) {
  if (!record.is_object()) return record;
  Keys chosen;
  Keys unread;
  for (const auto& [ours, theirs] : columns) {
    if (theirs.empty()) unread.insert(ours);
  }
  for (const auto& item : record.items()) {
    // A chosen column that is null does not give way to the column that it replaces.
    if (const auto* key = mapped_key(item.key(), columns)) (item.value().is_null() ? unread : chosen).insert(*key);
  }
  for (auto& [name, value] : record.get_ref<OrderedJson::object_t&>()) {
    if (unread.contains(lower_case(name)) && mapped_key(name, columns) == nullptr) value = nullptr;
  }
  if (chosen.empty()) return record;
  found.insert(chosen.begin(), chosen.end());
  const auto has_any = [&](const Keys& keys) {
    return std::ranges::any_of(keys, [&](const auto& key) { return chosen.contains(key); });
  };
  const bool is_pair = has_any({"anchor", "positive", "sentence1", "sentence2", "source", "translation"});
  Keys kept = has_any(content_keys()) || is_pair ? Keys() : content_keys();
  for (const Keys& form : {Keys{"prompt", "completion"}, Keys{"instruction", "input", "output"}}) {
    if (has_any(form)) kept.insert(form.begin(), form.end());
  }
  if (has_any({"prompt", "chosen", "rejected"}) && !chosen.contains("completion"))
    kept.insert({"prompt", "chosen", "rejected"});
  static const Keys of_chats = {"system",    "system_prompt", "history", "tools", "functions",
                                "documents", "images",        "videos",  "audios"};
  const bool is_no_chat = is_pair || chosen.contains("text");
  auto result = OrderedJson::object();
  for (auto& [name, value] : record.get_ref<OrderedJson::object_t&>()) {
    const auto lower = lower_case(name);
    if (const auto* key = mapped_key(name, columns)) {
      result[*key] = std::move(value);
    } else if (!chosen.contains(lower) && !(is_no_chat && of_chats.contains(lower)) &&
               (kept.contains(lower) || !content_keys().contains(lower))) {
      result[name] = std::move(value);
    }
  }
  return result;
}

Columns parse_columns(std::string_view list) {
  Columns columns;
  const auto trimmed = [](std::string text) {
    return text.erase(0, text.find_first_not_of(' ')).erase(text.find_last_not_of(' ') + 1);
  };
  std::istringstream items{std::string(list)};
  for (std::string item; std::getline(items, item, ',');) {
    const auto sign = item.find('=');
    const auto ours = lower_case(trimmed(item.substr(0, sign)));
    const bool is_ours = ours == "role" || ours == "content" || is_record_key(ours);
    if (sign == std::string::npos || !is_ours || !columns.emplace(ours, trimmed(item.substr(sign + 1))).second) {
      fail(ErrorKind::usage,
           "`columns` takes our key, then the file's, each key once, as in prompt=question,completion=answer; not ",
           in_quotes(item), ". The forms are ", kForms, ".");
    }
  }
  std::map<std::string, std::string> taken;
  for (const auto& [ours, theirs] : columns) {
    if (theirs.empty() || !is_record_key(ours)) continue;
    const auto [first, is_new] = taken.try_emplace(lower_case(theirs), ours);
    if (is_new) continue;
    fail(ErrorKind::usage, "`columns` gives ", in_quotes(theirs), " to both ", first->second, " and ", ours,
         ". Name a column for each.");
  }
  return columns;
}

}  // namespace tokengraft
