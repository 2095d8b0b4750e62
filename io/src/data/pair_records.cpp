#include "data/pair_records.h"

#include <algorithm>
#include <array>

#include "tokengraft/io/without_space.h"

#include "data/python_literal.h"

namespace tokengraft {
namespace {

/// Beside "label", the names under which published sets of pairs say how well the two match.
constexpr std::array kGradeKeys = {"score",     "scores",          "similarity",        "similarity_score",
                                   "relevance", "relevance_score", "relatedness_score", "is_duplicate"};

/// "negative", "negatives", "negative_1", "neg", "hard_negative", "negative_passages" and so on.
bool is_negative_key(std::string key) {
  if (key.find("neg") == std::string::npos) return false;
  std::erase_if(key, [](char c) { return std::string_view("_- 0123456789").find(c) != std::string_view::npos; });
  if (key.starts_with("hard")) key.erase(0, 4);
  if (key.ends_with('s')) key.pop_back();
  if (!key.starts_with("neg")) return false;
  key.erase(0, key.starts_with("negative") ? 8 : 3);
  return std::ranges::count(std::array{"", "text", "passage", "doc", "document", "sentence"}, key) > 0;
}

/// `['a', 'b']` does, and so does one that NumPy cut short with dots. `["Hello"] is a song [2001]` does not.
bool spells_texts(const OrderedJson& value) {
  if (!opens_list_of(value, "\"'")) return value == OrderedJson("[]");
  const std::string_view text = value.get_ref<const std::string&>();
  const auto items = without_space(text.substr(0, text.rfind(']')));
  return items.ends_with('"') || items.ends_with('\'') || Json::accept(python_as_json(text));
}

/// A string, or a list of strings, which a table's cell holds as text.
std::vector<std::string> take_texts(Fields& record, const std::string& key) {
  auto value = record.take(key);
  if (spells_texts(value)) value = unwrapped(std::move(value), concat(record.what, ": \"", key, '"'));
  std::vector<std::string> texts;
  for (const auto& text : value) {
    if (!text.is_string() || value.is_object())
      record.refuse(": \"", key, "\" must be a string, or a list of strings.");
    texts.push_back(text);
  }
  return texts;
}

std::string take_side(Fields& record, const std::string& key) {
  auto texts = take_texts(record, key);
  if (texts.size() != 1)
    record.refuse(": \"", key, "\" is a list of ", texts.size(), " texts, but a pair has one. Write a pair for each.");
  return std::move(texts.front());
}

bool says_match(const OrderedJson& value) {
  // Mined negatives come with a score for each text, and the positive's is the first.
  if (value.is_array() && value.size() > 1)
    return std::ranges::all_of(value,
                               [&](const OrderedJson& other) { return other.is_number() && other <= value[0]; }) &&
           value[0] > 0;
  return as_switch(value.is_array() ? value[0] : value) == true;
}

}  // namespace

bool is_pair_key(const std::string& key) {
  return key == "anchor" || key == "positive" || std::ranges::count(kGradeKeys, key) > 0 || is_negative_key(key);
}

Document pair_document(Fields& record) {
  Document document{.form = DocumentForm::pair, .prompt = take_side(record, "anchor")};
  document.text = take_side(record, "positive");
  std::vector<std::string> keys;
  for (const auto& item : record.rest.items()) {
    if (is_negative_key(item.key()) && record.filled(item.key())) keys.push_back(item.key());
  }
  for (const auto& key : keys) std::ranges::move(take_texts(record, key), std::back_inserter(document.negatives));
  return document;
}

void require_match(Fields& record) {
  std::vector<const char*> keys = {"label", "labels"};
  keys.insert(keys.end(), kGradeKeys.begin(), kGradeKeys.end());
  for (const char* key : keys) {
    if (!record.filled(key)) continue;
    const auto value = unwrapped(record.take(key), concat(record.what, ": \"", key, '"'));
    if (value.empty() || says_match(value)) continue;
    record.refuse(" has the \"", key, "\" ", in_quotes(value.is_string() ? value.get<std::string>() : value.dump()),
                  ", but every pair is taken as a match. Keep only those that are. If all are, leave the key unread "
                  "with `columns` '",
                  key, "='.");
  }
}

}  // namespace tokengraft
