#include "data/forms.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "data/columns.h"
#include "data/messages.h"
#include "data/normaliser.h"
#include "data/pair_records.h"

namespace tokengraft {
namespace {

/// Null if the record has no known form.
const char* form_key(const Fields& record) {
  const auto fits = [&](const std::string& key) { return tells_form(key, std::bind_front(&Fields::has, &record)); };
  // A table of mixed forms leaves the other forms' cells empty.
  for (const bool must_be_filled : {true, false}) {
    for (const char* key : kFormKeys) {
      const bool filled = record.filled(key) || (std::string_view(key) == "completion" && record.has(key) &&
                                                 record.filled("prompt") && !record.filled("text"));
      if ((must_be_filled ? filled : record.has(key)) && fits(key)) return key;
    }
  }
  return nullptr;
}

/// Whether the record is to be learned at all.
bool take_weight(Fields& record, std::string_view form) {
  bool learned = true;
  for (const char* key : {"weight", "loss_weight", "sample_weight"})
    learned = record.take_switch(key).value_or(true) && learned;
  // Beside text, labels are classes, unless they mask.
  if (form != "input_ids" && record.has("labels") && record.rest["labels"].dump().find("-100") == std::string::npos)
    record.take("labels");
  return learned;
}

/// A prompt needs no answer, and has no use for what says how to learn it.
void reduce_to_prompt(Fields& record) {
  record.take("rejected");
  for (const char* key :
       {"position_ids", "seq_lengths", "labels", "completion_mask", "assistant_masks", "assistant_mask", "loss_mask"})
    record.take(key);
  if (std::ranges::any_of(std::array{"input_ids", "messages", "conversations", "conversation"},
                          [&](const char* key) { return record.filled(key); }))
    return;
  const auto asks = [&](const char* question, const char* other) {
    return record.filled(question) || (record.has(question) && !record.filled(other) && !record.filled("text"));
  };
  const bool is_instruction = record.filled("instruction") && (record.has("output") || !record.filled("prompt"));
  const bool is_prompt = !is_instruction && asks("prompt", "instruction");
  if (!is_prompt && !asks("instruction", "prompt")) return;
  // Such a text is the question with its answer, written out.
  record.take("text");
  record.take(is_prompt ? "output" : "completion");
  auto& answer = record.rest[is_prompt ? "completion" : "output"];
  if (!answer.is_string() && !(is_prompt && answer.is_array() && !answer.empty() && answer[0].is_object())) answer = "";
  if (!is_prompt && record.filled("context"))
    record.refuse(
        R"( has "context" beside "instruction". To make it a part of the prompt, pass `columns` input=context.)");
}

[[noreturn]] void refuse_formless(const RecordForms& forms, const Fields& record,
                                  const std::vector<std::string>& nulls) {
  if (!nulls.empty()) record.refuse(": \"", nulls.front(), "\" is null. Give it a value, or remove the record.");
  std::vector<std::string> names;
  for (const auto& item : record.rest.items()) names.push_back(item.key());
  forms.refuse_unknown(names, record.what);
}

void require_nothing_left(const Fields& record, const std::string& form) {
  for (const auto& item : record.rest.items()) {
    if (!is_record_key(item.key()) || is_pair_key(item.key()) || !record.filled(item.key())) continue;
    const bool is_form = std::ranges::count(kFormKeys, item.key()) > 0;
    record.refuse(is_form ? " has more than one of the forms: \"" : " has \"", item.key(), "\" beside \"", form,
                  "\", which has no place for it. ",
                  content_keys().contains(item.key())
                      ? "Say which columns to learn, as in `columns` prompt=KEY,completion=KEY or `columns` text=KEY."
                      : "Use a form that takes it, or leave it unread with `columns` '" + item.key() + "='.");
  }
}

}  // namespace

void refuse_pair(const std::string& what) {
  fail(
      ErrorKind::usage, what,
      R"( is an {"anchor", "positive"} pair, or a scored one. Only 'train' and 'eval' take those, from a file that holds nothing else. `columns` text=anchor reads one side, or text=sentence1.)"
      R"( Of {"source", "translation"} records, which 'adapt' takes too, text=translation does.)");
}

bool RecordForms::is_chosen(const std::string& name) const { return mapped_key(name, columns_) != nullptr; }

bool RecordForms::reads(const std::string& name) const { return is_chosen(name) || is_record_key(lower_case(name)); }

bool RecordForms::names_a_form(const std::vector<std::string>& names) const {
  Keys keys;
  for (const auto& name : names) keys.insert(is_chosen(name) ? *mapped_key(name, columns_) : lower_case(name));
  if (columns_.contains("source") && keys.contains("translation")) return true;  // It may hold the languages.
  if (are_prompts_ && (keys.contains("prompt") || keys.contains("instruction"))) return true;
  return std::ranges::any_of(kFormKeys, [&](const std::string& key) {
    return keys.contains(key) && tells_form(key, [&](const char* other) { return keys.contains(other); });
  });
}

void RecordForms::refuse_unknown(const std::vector<std::string>& names, const std::string& what) const {
  constexpr std::size_t kShown = 30;
  const auto keys = names.empty() ? "no keys" : some_of(names, kShown);
  const auto is_of_translations = [&](const char* key) {
    return columns_.contains(key) || std::ranges::count(names, key) > 0;
  };
  const std::string example = only_key_ ? *only_key_ + "=KEY"
                              : is_of_translations("source") || is_of_translations("translation")
                                  ? "source=en,translation=de"
                                  : "prompt=question,completion=answer, or for pairs anchor=question,positive=answer";
  const auto message = concat(what, " has none of the forms ", kForms, ". It has ", keys,
                              ". Name its keys with `columns`, as in `columns` ", example, ".");
  throw UnknownForm(message, what, keys);
}

void RecordForms::require_columns_found() const {
  for (const auto& [ours, theirs] : columns_) {
    if (ours != "role" && ours != "content" && !theirs.empty() && !found_.contains(ours))
      fail(ErrorKind::not_found, "`columns` names ", in_quotes(theirs), ", which no record has.");
  }
}

/// KTO's data marks a bad answer with a label of false, which some programs write as 0. Beside a chat a number is
/// more often a class, and beside a text any label is.
bool RecordForms::take_label(Fields& record, std::string_view form) {
  if (form == "sentence1") return true;
  if (form == "anchor") require_match(record);
  const auto label = record.take("label");
  const auto tag = record.take("kto_tag");
  if (form == "text" || form == "input_ids" || (label.is_null() && tag.is_null())) return true;
  const auto text = label.is_string() ? lower_case(label.get<std::string>()) : label.dump();
  const bool is_number = !text.empty() && text.find_first_not_of("0123456789.- ") == std::string::npos;
  const bool counts = !is_number || form == "completion";
  if (is_number && counts) {
    saw_label_zero_ = saw_label_zero_ || as_switch(label) == false;
    saw_class_ = saw_class_ || !as_switch(label).has_value();
    if (saw_label_zero_ && saw_class_)
      record.refuse(R"(: a "label" of 0 marks a bad answer, but this data has labels other than 0 and 1 too. )",
                    "If they are classes, leave the key unread with `columns` 'label='.");
  }
  const bool is_bad = as_switch(tag) == false || (counts && as_switch(label) == false);
  rejected_ += is_bad ? 1 : 0;
  return !is_bad;
}

std::vector<Document> RecordForms::documents_of(OrderedJson value, const std::string& what) {
  if (columns_.contains("source") || columns_.contains("translation")) spread_languages(value);
  std::vector<std::string> nulls;
  for (const auto& item : value.items()) {
    if (!item.value().is_null()) continue;
    const auto* key = mapped_key(item.key(), columns_);
    const auto ours = key != nullptr ? *key : lower_case(item.key());
    if (std::ranges::count(kFormKeys, ours) > 0 || ours == "prompt" || ours == "instruction" || ours == "positive" ||
        ours == "sentence2" || (ours == "source" && (key != nullptr || value.contains("translation"))))
      nulls.push_back(item.key());
  }
  Fields record(columns_.empty() ? std::move(value) : renamed(std::move(value), columns_, found_), what, is_record_key);
  if (only_key_ && record.has(*only_key_)) record.rest = {{*only_key_, record.take(*only_key_)}};
  if (are_prompts_) reduce_to_prompt(record);

  const char* form = form_key(record);
  if (form == nullptr) refuse_formless(*this, record, nulls);
  const bool is_good = are_prompts_ || take_label(record, form);
  const bool learned = (are_prompts_ || take_weight(record, form)) && is_good;
  auto documents = take_documents(record, form, columns_, are_prompts_);
  if (are_prompts_) {
    if (documents.size() != 1) record.refuse(" must hold one prompt, but its attention mask packs several.");
    return documents;
  }
  if (!record.rest.empty()) drop_repeats(record, documents.front());
  require_nothing_left(record, form);
  if (!learned) documents.clear();
  return documents;
}

Document parse_document(std::string_view text, const std::string& what, const Columns& columns) {
  require_utf8(text, what);
  auto value = parse_record(without_bom(text), what);
  if (value.is_array())
    return {.form = DocumentForm::messages,
            .messages = normal_messages(std::move(value), what, columns, /*is_prompt=*/true),
            .is_bare_list = true};
  return std::move(RecordForms(columns, /*are_prompts=*/true).documents_of(std::move(value), what).front());
}

}  // namespace tokengraft
