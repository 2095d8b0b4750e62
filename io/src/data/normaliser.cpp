#include "data/normaliser.h"

#include <algorithm>
#include <array>

#include "data/id_records.h"
#include "data/messages.h"
#include "data/pair_records.h"
#include "data/tool_nulls.h"

namespace tokengraft {
namespace {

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

}  // namespace

std::vector<Document> take_documents(Fields& record, const std::string& form, const Columns& columns, bool is_prompt) {
  if (form == "input_ids") return id_documents(record);
  Normaliser normaliser(record, columns, is_prompt);
  if (form == "chosen") return normaliser.preference();
  std::vector<Document> documents;
  documents.push_back(normaliser.of_form(form));
  return documents;
}

void drop_repeats(Fields& record, const Document& document) {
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
    if (record.has(key) && record.rest[key].is_string() && is_repeat(key, record.rest[key])) record.take(key);
  }
}

}  // namespace tokengraft
