#include "data/forms.h"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "data/fields.h"
#include "data/id_records.h"
#include "data/messages.h"
#include "data/pair_records.h"
#include "data/tool_nulls.h"

namespace tokengraft {
namespace {

using Keys = std::set<std::string>;

constexpr const char* kForms =
    R"({"text"}, {"prompt", "completion"}, {"messages"}, {"conversations"}, {"instruction", "output"}, {"anchor", "positive"}, {"sentence1", "sentence2", "score"}, {"source", "translation"}, {"prompt", "chosen", "rejected"} and {"input_ids"})";

/// The key that tells each form, in the order in which they are tried.
constexpr std::array kFormKeys = {"chosen", "input_ids", "messages", "conversations", "conversation", "completion",
                                  "output", "text",      "anchor",   "sentence1",     "translation"};

/// Text to learn or to learn from. Beside a form that has no place for it, it would be lost.
const Keys& content_keys() {
  static const Keys keys = {"text",  "prompt", "completion", "messages", "conversations", "conversation", "instruction",
                            "input", "output", "input_ids",  "response", "context",       "chosen",       "rejected"};
  return keys;
}

/// These bear on the loss too, whichever columns the user has chosen.
const Keys& setting_keys() {
  static const Keys keys = {"system",
                            "system_prompt",
                            "history",
                            "tools",
                            "functions",
                            "documents",
                            "chat_template_kwargs",
                            "enable_thinking",
                            "weight",
                            "loss_weight",
                            "sample_weight",
                            "label",
                            "kto_tag",
                            "labels",
                            "attention_mask",
                            "position_ids",
                            "seq_lengths",
                            "completion_mask",
                            "assistant_masks",
                            "assistant_mask",
                            "loss_mask",
                            "images",
                            "videos",
                            "audios"};
  return keys;
}

bool is_record_key(const std::string& key) {
  return content_keys().contains(key) || setting_keys().contains(key) || is_pair_key(key);
}

/// Whether `key` tells a form, where `has` says which keys there are.
template <class Has>
bool tells_form(const std::string& key, const Has& has) {
  if (key == "translation") return has("source");
  if (key == "chosen") return has("rejected");
  if (key == "sentence1") return has("sentence2");
  return key == "output" ? has("instruction") : key != "anchor" || has("positive");
}

/// The key of ours that a column stands for, if `columns` maps it.
const std::string* mapped_key(const std::string& name, const Columns& columns) {
  const auto found = std::ranges::find_if(
      columns, [&](const auto& item) { return !name.empty() && lower_case(item.second) == lower_case(name); });
  return found == columns.end() ? nullptr : &found->first;
}

/// Once the user has chosen columns, the keys of other forms are theirs to leave.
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

OrderedJson message(const char* role, OrderedJson content) { return {{"role", role}, {"content", std::move(content)}}; }

/// Brings one record to a document.
class Normaliser {
 public:
  Normaliser(Fields& record, const Columns& columns, bool is_prompt)
      : record_(record), columns_(columns), is_prompt_(is_prompt) {}

  Document of_form(const std::string& key) {
    if (key == "translation") return translation_document(record_);
    if (key == "text") return {.form = DocumentForm::text, .text = record_.take_text("text")};
    if (key == "completion") return completion();
    if (key == "output") return instruction();
    if (key == "anchor") return pair_document(record_);
    if (key == "sentence1") return scored_pair_document(record_, /*needs_score=*/!is_prompt_);
    return chat(turns_of(record_.take_structure(key), record_.what));
  }

  /// The prompt with its chosen answer, and with the rejected one.
  std::vector<Document> preference() {
    if (is_message_list(record_.rest["chosen"], columns_) && is_message_list(record_.rest["rejected"], columns_))
      take_prompt_from_chats();
    if (!record_.has("prompt"))
      record_.refuse(
          R"( has "chosen" and "rejected", but no "prompt". Name its key, as in `columns` prompt=question.)");
    const std::array answers{record_.take("chosen"), record_.take("rejected")};
    const auto shared = record_.rest;
    std::vector<Document> documents;
    for (const auto& answer : answers) {
      if (record_.filled("completion"))
        record_.refuse(R"( has "completion" beside "chosen". Leave one unread with `columns`.)");
      record_.rest = shared;
      record_.rest["completion"] = answer;
      documents.emplace_back(completion()).is_preference = true;
    }
    return documents;
  }

  /// Data sets often repeat a part of the record under another key, or all of it in a rendering.
  void drop_repeats(const Document& document) {
    const auto is_repeat = [&](const std::string& key, const std::string& text) {
      const auto repeats = [&](const std::string& part) {
        return part == text || (key == "text" && !part.empty() && text.find(part) != std::string::npos);
      };
      if (key == "text" && document.form == DocumentForm::input_ids) return false;
      return (document.form != DocumentForm::text && repeats(document.text)) ||
             (key != "text" && document.prompt == text) ||
             std::ranges::any_of(document.messages, [&](const OrderedJson& turn) {
               return turn["content"].is_string() && (key != "text" || turn["role"] == "assistant") &&
                      repeats(turn["content"]);
             });
    };
    for (const std::string key :
         {"text", "prompt", "instruction", "input", "response", "output", "completion", "system", "system_prompt"}) {
      if (record_.has(key) && record_.rest[key].is_string() && is_repeat(key, record_.rest[key])) record_.take(key);
    }
  }

 private:
  OrderedJson turns_of(OrderedJson given, const std::string& what) {
    is_filled_ = is_filled_ || has_filler_nulls(given);
    return normal_messages(std::move(given), what, columns_, is_prompt_);
  }

  /// Where both answers are whole chats, the prompt is the turns that they share.
  void take_prompt_from_chats() {
    auto& rest = record_.rest;
    if (rest.contains("messages") && rest["messages"] == rest["chosen"]) record_.take("messages");
    const auto turns = [&](const char* key) {
      return turns_of(record_.take_structure(key), concat(record_.what, ", \"", key, '"'));
    };
    auto chosen = turns("chosen");
    auto rejected = turns("rejected");
    auto prompt = OrderedJson::array();
    while (chosen.size() > 1 && rejected.size() > 1 && chosen[0] == rejected[0] &&
           !(prompt.empty() && chosen[0]["role"] == "assistant")) {
      prompt.push_back(chosen[0]);
      chosen.erase(0);
      rejected.erase(0);
    }
    if (!chosen.empty() && !rejected.empty() && (chosen[0]["role"] == "user" || rejected[0]["role"] == "user"))
      record_.refuse(R"(: "chosen" and "rejected" must be answers to the same prompt, but their users' turns differ.)");
    if (!prompt.empty() && record_.filled("prompt")) {
      const auto given = is_message_list(rest["prompt"], columns_)
                             ? turns("prompt")
                             : OrderedJson::array({message("user", record_.take_text("prompt"))});
      const auto is_shared = [&](const OrderedJson& turn) { return std::ranges::count(prompt, turn) > 0; };
      if (!std::ranges::all_of(given, is_shared))
        record_.refuse(
            R"(: its answers are whole chats, which do not repeat its "prompt". Leave that unread with `columns` 'prompt='.)");
    }
    if (!prompt.empty()) rest["prompt"] = std::move(prompt);
    rest["chosen"] = std::move(chosen);
    rest["rejected"] = std::move(rejected);
  }

  Document completion() {
    if (!record_.has("prompt")) record_.refuse(": \"prompt\" must be a string.");
    const bool prompt_is_list = is_message_list(record_.rest["prompt"], columns_);
    const bool answer_is_list = is_message_list(record_.rest["completion"], columns_);
    if (!prompt_is_list && !answer_is_list) {
      Document plain{.form = DocumentForm::completion,
                     .prompt = record_.take_text("prompt"),
                     .text = record_.take_text("completion")};
      if (!is_prompt_ || !has_any({"system", "system_prompt", "tools"})) return plain;
      // Whoever puts the prompt as a chat has these in it.
      auto exchange = OrderedJson::array({message("user", plain.prompt)});
      if (!plain.text.empty()) exchange.push_back(message("assistant", plain.text));
      auto whole = chat(std::move(exchange));
      plain.messages = std::move(whole.messages);
      plain.variables = std::move(whole.variables);
      return plain;
    }
    const auto turns = [&](const char* key, bool is_list, const char* role) {
      return is_list ? turns_of(record_.take_structure(key), concat(record_.what, ", \"", key, '"'))
                     : OrderedJson::array({message(role, record_.take_text(key))});
    };
    auto messages = turns("prompt", prompt_is_list, "user");
    for (auto& turn : messages) {
      if (turn["role"] == "assistant") turn["weight"] = 0;
    }
    for (auto& turn : turns("completion", answer_is_list, "assistant")) messages.push_back(std::move(turn));
    return chat(std::move(messages));
  }

  [[nodiscard]] bool has_any(std::initializer_list<const char*> keys) const {
    return std::ranges::any_of(keys, [&](const char* key) { return record_.filled(key); });
  }

  Document instruction() {
    auto prompt = record_.take_text("instruction");
    if (record_.filled("input")) prompt += (prompt.empty() ? "" : "\n\n") + record_.take_text("input");
    auto answer = record_.take_text("output");
    if (!has_any({"history", "system", "system_prompt", "tools"}))
      return {.form = DocumentForm::instruction, .prompt = std::move(prompt), .text = std::move(answer)};
    auto messages = OrderedJson::array();
    for (auto& pair : record_.take_structure("history")) {
      if (!pair.is_array() || pair.size() != 2)
        record_.refuse(": \"history\" must be a list of [instruction, output] pairs.");
      messages.insert(messages.end(), {message("user", std::move(pair[0])), message("assistant", std::move(pair[1]))});
    }
    messages.insert(messages.end(), {message("user", std::move(prompt)), message("assistant", std::move(answer))});
    return chat(std::move(messages));
  }

  Document chat(OrderedJson messages) {
    Document document{.form = DocumentForm::messages};
    const bool has_system = !messages.empty() && messages.front()["role"] == "system";
    if (const char* key = record_.filled("system") ? "system" : "system_prompt"; record_.filled(key) && !has_system)
      messages.insert(messages.begin(), message("system", record_.take_text(key)));
    document.messages = std::move(messages);

    auto& variables = document.variables;
    if (auto more = record_.take_structure("chat_template_kwargs"); !more.empty()) {
      if (!more.is_object()) record_.refuse(": \"chat_template_kwargs\" must be an object.");
      drop_null_members(more);
      variables = std::move(more);
    }
    if (const auto thinks = record_.take_switch("enable_thinking")) variables["enable_thinking"] = *thinks;
    if (record_.filled("documents")) {
      variables["documents"] = record_.take_structure("documents");
      for (auto& each : variables["documents"]) drop_null_members(each);
    }
    auto tools =
        record_.take_structure(record_.filled("functions") && !record_.filled("tools") ? "functions" : "tools");
    if (tools.is_object()) tools = OrderedJson::array({std::move(tools)});
    drop_tool_nulls(document.messages, tools, is_filled_);
    if (!tools.is_null()) variables["tools"] = std::move(tools);
    return document;
  }

  Fields& record_;
  const Columns& columns_;
  bool is_prompt_;
  bool is_filled_ = false;  ///< See tool_nulls.h.
};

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
  Normaliser normaliser(record, columns_, are_prompts_);
  std::vector<Document> documents;
  if (std::string_view(form) == "input_ids") {
    documents = id_documents(record);
  } else if (std::string_view(form) == "chosen") {
    documents = normaliser.preference();
  } else {
    documents.push_back(normaliser.of_form(form));
  }
  if (are_prompts_) {
    if (documents.size() != 1) record.refuse(" must hold one prompt, but its attention mask packs several.");
    return documents;
  }
  if (!record.rest.empty()) normaliser.drop_repeats(documents.front());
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
