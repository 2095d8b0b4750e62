#include "data/forms.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "data/fields.h"
#include "data/id_records.h"
#include "data/messages.h"

namespace tokengraft {
namespace {

using Keys = std::set<std::string>;

constexpr const char* kForms =
    R"({"text"}, {"prompt", "completion"}, {"messages"}, {"conversations"}, {"instruction", "output"}, {"anchor", "positive"} and {"input_ids"})";

/// The key that tells each form, in the order in which they are tried.
constexpr std::array kFormKeys = {"input_ids",  "messages", "conversations", "conversation",
                                  "completion", "output",   "text",          "anchor"};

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

/// "negative", "negatives", "negative_1" and so on.
bool is_negative_key(const std::string& key) {
  return key.starts_with("negative") &&
         key.find_first_not_of("s_0123456789", std::size("negative") - 1) == std::string::npos;
}

/// Beside any other form these are no more than labels.
bool is_pair_key(const std::string& key) { return key == "anchor" || key == "positive" || is_negative_key(key); }

bool is_record_key(const std::string& key) {
  return content_keys().contains(key) || setting_keys().contains(key) || is_pair_key(key);
}

/// Whether `key` tells a form, where `has` says which keys there are.
template <class Has>
bool tells_form(const std::string& key, const Has& has) {
  return key == "output" ? has("instruction") : key != "anchor" || has("positive");
}

/// The key of ours that a column stands for, if `columns` maps it.
const std::string* mapped_key(const std::string& name, const Columns& columns) {
  const auto found =
      std::ranges::find_if(columns, [&](const auto& item) { return lower_case(item.second) == lower_case(name); });
  return found == columns.end() ? nullptr : &found->first;
}

/// Once the user has chosen columns, the keys of other forms are theirs to leave.
OrderedJson renamed(OrderedJson record, const Columns& columns, Keys& found) {
  Keys chosen;
  for (const auto& item : record.items()) {
    if (const auto* key = item.value().is_null() ? nullptr : mapped_key(item.key(), columns)) chosen.insert(*key);
  }
  if (chosen.empty()) return record;
  found.insert(chosen.begin(), chosen.end());
  const auto has_any = [&](const Keys& keys) {
    return std::ranges::any_of(keys, [&](const auto& key) { return chosen.contains(key); });
  };
  Keys kept = has_any(content_keys()) || has_any({"anchor", "positive"}) ? Keys() : content_keys();
  for (const Keys& form : {Keys{"prompt", "completion"}, Keys{"instruction", "input", "output"}}) {
    if (has_any(form)) kept.insert(form.begin(), form.end());
  }
  auto result = OrderedJson::object();
  for (auto& [name, value] : record.get_ref<OrderedJson::object_t&>()) {
    const auto lower = lower_case(name);
    if (const auto* key = mapped_key(name, columns)) {
      result[*key] = std::move(value);
    } else if (!chosen.contains(lower) && (kept.contains(lower) || !content_keys().contains(lower))) {
      result[name] = std::move(value);
    }
  }
  return result;
}

OrderedJson message(const char* role, OrderedJson content) { return {{"role", role}, {"content", std::move(content)}}; }

/// A list of messages, also as a table's cell holds one; or else text, which becomes one message.
bool is_message_list(const OrderedJson& value) {
  if (!value.is_string()) return value.is_array();
  const auto& text = value.get_ref<const std::string&>();
  return text.starts_with("[{\"role\"") || text.starts_with("[{\"content\"") || text.starts_with("[{\"from\"");
}

/// Brings one record to a document.
class Normaliser {
 public:
  Normaliser(Fields& record, const Columns& columns) : record_(record), columns_(columns) {}

  Document of_form(const std::string& key) {
    if (key == "text") return {.form = DocumentForm::text, .text = record_.take_text("text")};
    if (key == "completion") return completion();
    if (key == "output") return instruction();
    if (key == "anchor") return pair();
    const auto given = record_.take_structure(key);
    auto document = chat(normal_messages(given, record_.what, columns_));
    document.revised = document.revised || document.messages != given;
    return document;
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
  Document completion() {
    if (!record_.has("prompt")) record_.refuse(": \"prompt\" must be a string.");
    const bool prompt_is_list = is_message_list(record_.rest["prompt"]);
    const bool answer_is_list = is_message_list(record_.rest["completion"]);
    if (!prompt_is_list && !answer_is_list)
      return {.form = DocumentForm::completion,
              .prompt = record_.take_text("prompt"),
              .text = record_.take_text("completion")};
    const auto turns = [&](const char* key, bool is_list, const char* role) {
      return is_list ? normal_messages(record_.take_structure(key), concat(record_.what, ", \"", key, '"'), columns_)
                     : OrderedJson::array({message(role, record_.take_text(key))});
    };
    auto messages = turns("prompt", prompt_is_list, "user");
    for (auto& turn : messages) {
      if (turn["role"] == "assistant") turn["weight"] = 0;
    }
    for (auto& turn : turns("completion", answer_is_list, "assistant")) messages.push_back(std::move(turn));
    return chat(std::move(messages));
  }

  Document pair() {
    Document document{
        .form = DocumentForm::pair, .prompt = record_.take_text("anchor"), .text = record_.take_text("positive")};
    for (const auto& item : record_.rest.items()) {
      if (!is_negative_key(item.key()) || !record_.filled(item.key())) continue;
      for (const auto& text : item.value()) {
        if (!text.is_string()) record_.refuse(": \"", item.key(), "\" must be a string, or a list of strings.");
        document.negatives.push_back(text);
      }
    }
    return document;
  }

  Document instruction() {
    auto prompt = record_.take_text("instruction");
    if (record_.filled("input")) prompt += (prompt.empty() ? "" : "\n\n") + record_.take_text("input");
    auto answer = record_.take_text("output");
    if (std::ranges::none_of(std::array{"history", "system", "system_prompt", "tools"},
                             [&](const char* key) { return record_.filled(key); }))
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

    const auto given_tools = record_.rest.value("tools", OrderedJson());
    auto& variables = document.variables;
    if (auto more = record_.take_structure("chat_template_kwargs"); !more.empty()) {
      if (!more.is_object()) record_.refuse(": \"chat_template_kwargs\" must be an object.");
      variables = std::move(more);
    }
    if (const auto thinks = record_.take_switch("enable_thinking")) variables["enable_thinking"] = *thinks;
    if (record_.filled("documents")) variables["documents"] = record_.take_structure("documents");
    document.revised = !variables.is_null();
    auto tools =
        record_.take_structure(record_.filled("functions") && !record_.filled("tools") ? "functions" : "tools");
    if (tools.is_object()) tools = OrderedJson::array({std::move(tools)});
    document.revised = document.revised || tools != given_tools;
    if (!tools.is_null()) variables["tools"] = std::move(tools);
    return document;
  }

  Fields& record_;
  const Columns& columns_;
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

/// Whether the record is to be learned at all. KTO's data marks a bad answer with "label": false.
bool take_weight(Fields& record, std::string_view form) {
  bool learned = true;
  for (const char* key : {"weight", "loss_weight", "sample_weight"})
    learned = record.take_switch(key).value_or(true) && learned;
  const auto label = record.take("label");
  const bool is_false = label == false || (label.is_string() && lower_case(label.get<std::string>()) == "false");
  if (form == "anchor" && !label.is_null() && label != true && label != 1 && label != "1")
    record.refuse(" has the label ", printable(label.dump()),
                  ", but every pair is taken as a match. Keep only those that are.");
  // Beside text, labels are classes, unless they mask.
  if (form != "input_ids" && record.has("labels") && record.rest["labels"].dump().find("-100") == std::string::npos)
    record.take("labels");
  return learned && !(is_false && form == "completion");
}

void require_nothing_left(const Fields& record, const std::string& form) {
  for (const auto& item : record.rest.items()) {
    if (!is_record_key(item.key()) || is_pair_key(item.key()) || !record.filled(item.key())) continue;
    const bool is_form = std::ranges::count(kFormKeys, item.key()) > 0;
    record.refuse(is_form ? " has more than one of the forms: \"" : " has \"", item.key(), "\" beside \"", form,
                  "\", which has no place for it. ",
                  content_keys().contains(item.key())
                      ? "Say which columns to learn, as in `columns` prompt=KEY,completion=KEY or `columns` text=KEY."
                      : "Remove it, or use a form that takes it.");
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
  return columns;
}

void refuse_pair(const std::string& what) {
  fail(
      ErrorKind::usage, what,
      R"( is an {"anchor", "positive"} pair. Only 'train' takes those, from a file that holds nothing else. `columns` text=anchor reads one side.)");
}

bool bears_on_a_form(const std::string& name, const Columns& columns) {
  return mapped_key(name, columns) != nullptr || is_record_key(lower_case(name));
}

bool names_a_form(const std::vector<std::string>& names, const Columns& columns, bool are_prompts) {
  Keys keys;
  for (const auto& name : names)
    keys.insert(mapped_key(name, columns) != nullptr ? *mapped_key(name, columns) : lower_case(name));
  if (are_prompts && (keys.contains("prompt") || keys.contains("instruction"))) return true;
  return std::ranges::any_of(kFormKeys, [&](const std::string& key) {
    return keys.contains(key) && tells_form(key, [&](const char* other) { return keys.contains(other); });
  });
}

void refuse_unknown_form(const std::vector<std::string>& names, const std::string& what) {
  constexpr std::size_t kShown = 30;
  fail(ErrorKind::damaged, what, " has none of the forms ", kForms, ". It has ",
       names.empty() ? "no keys" : some_of(names, kShown),
       ". Name its keys with `columns`, as in `columns` prompt=question,completion=answer.");
}

std::vector<Document> documents_of(OrderedJson value, const std::string& what, const Columns& columns, Keys& found,
                                   const std::optional<std::string>& only_key, bool is_prompt) {
  Fields record(columns.empty() ? std::move(value) : renamed(std::move(value), columns, found), what, is_record_key);
  if (only_key && record.has(*only_key)) record.rest = {{*only_key, record.take(*only_key)}};
  for (const auto& [question, answer] : {std::pair("prompt", "completion"), {"instruction", "output"}}) {
    if (is_prompt && record.has(question) && !record.filled("messages") && !record.has(answer))
      record.rest[answer] = "";
  }

  const char* form = form_key(record);
  if (form == nullptr) {
    std::vector<std::string> names;
    for (const auto& item : record.rest.items()) names.push_back(item.key());
    refuse_unknown_form(names, what);
  }
  for (const char* key : {"weight", "loss_weight", "sample_weight"}) {
    if (is_prompt) record.take(key);
  }
  const bool learned = take_weight(record, form);
  Normaliser normaliser(record, columns);
  std::vector<Document> documents;
  if (std::string_view(form) == "input_ids") {
    documents = id_documents(record);
  } else {
    documents.push_back(normaliser.of_form(form));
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
            .messages = normal_messages(std::move(value), what, columns),
            .is_bare_list = true};
  Keys found;
  auto documents = documents_of(std::move(value), what, columns, found, std::nullopt, /*is_prompt=*/true);
  if (documents.size() != 1) fail(ErrorKind::usage, what, " must hold one record.");
  return std::move(documents.front());
}

}  // namespace tokengraft
