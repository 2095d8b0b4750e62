#include "data/pair_records.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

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

std::string shown_value(const OrderedJson& value) {
  const auto text = value.is_string() ? value.get<std::string>() : value.dump();
  return in_quotes(text.substr(text.starts_with('\0') ? 1 : 0));  // The parser marks Python's Infinity with a NUL.
}

/// A table's cell is text, in which a spreadsheet may have written 3,8 or 80% or TRUE.
std::optional<double> as_score(const OrderedJson& value) {
  if (value.is_number()) return value.get<double>();
  if (const auto known = as_switch(value)) return *known ? 1 : 0;
  if (!value.is_string()) return std::nullopt;
  std::string text(without_space(value.get_ref<const std::string&>()));
  std::ranges::replace(text, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), &text[text.size()], number);
  const auto unit = without_space(std::string_view(text).substr(end - text.data()));
  if (error != std::errc{} || (!unit.empty() && unit != "%")) return std::nullopt;
  return unit.empty() ? number : number / 100;
}

/// "score", or else the one other key that says how well the two match. "label" is none: in many sets it is a class,
/// where 0 stands for the closest pairs.
std::string score_key(const Fields& record) {
  if (record.has("score")) return "score";
  std::vector<std::string> keys;
  std::ranges::copy_if(kGradeKeys, std::back_inserter(keys), [&](const char* key) { return record.has(key); });
  if (keys.size() == 1) return keys.front();
  if (!keys.empty())
    record.refuse(" has both \"", keys[0], "\" and \"", keys[1], "\". Choose one with `columns` score=KEY.");
  if (record.has("label"))
    record.refuse(
        R"( has a "label", but no "score". If a higher label means a closer pair, pass `columns` score=label.)");
  record.refuse(R"( has no "score", or it is null. Give it one, or name its key with `columns` score=KEY. )",
                "If every pair is a match, pass `columns` anchor=sentence1,positive=sentence2.");
}

}  // namespace

void spread_languages(OrderedJson& record) {
  const auto found = record.find("translation");
  if (found == record.end() || !found->is_object()) return;
  const auto languages = std::move(*found);
  record.erase("translation");
  record.update(languages);
}

Document translation_document(Fields& record) {
  return {.form = DocumentForm::pair,
          .prompt = record.take_text("translation"),
          .text = record.take_text("source"),
          .is_translation = true};
}

bool is_pair_key(const std::string& key) {
  return key == "anchor" || key == "positive" || key == "sentence1" || key == "sentence2" || key == "source" ||
         key == "translation" || std::ranges::count(kGradeKeys, key) > 0 || is_negative_key(key);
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

Document scored_pair_document(Fields& record, bool needs_score) {
  Document document{.form = DocumentForm::pair, .prompt = take_side(record, "sentence1")};
  document.text = take_side(record, "sentence2");
  if (!needs_score) return document;
  const auto key = score_key(record);
  const auto value = record.take(key);
  document.score = as_score(value);
  if (!document.score || !std::isfinite(*document.score))
    record.refuse(": \"", key, "\" must be a number, not ", shown_value(value), ".");
  record.take("label");
  for (const auto& item : record.rest.items()) {
    if (is_negative_key(item.key()) && record.filled(item.key()))
      record.refuse(" has \"", item.key(),
                    "\", which a scored pair has no place for. Write it as a pair with a low score.");
  }
  return document;
}

void require_match(Fields& record) {
  std::vector<const char*> keys = {"label", "labels"};
  keys.insert(keys.end(), kGradeKeys.begin(), kGradeKeys.end());
  for (const char* key : keys) {
    if (!record.filled(key)) continue;
    const auto value = unwrapped(record.take(key), concat(record.what, ": \"", key, '"'));
    if (value.empty() || says_match(value)) continue;
    record.refuse(" has the \"", key, "\" ", shown_value(value),
                  ", but every pair is taken as a match. Keep only those that are, or learn the scores: name the texts "
                  "sentence1 and sentence2. If all are matches, leave the key unread with `columns` '",
                  key, "='.");
  }
}

}  // namespace tokengraft
