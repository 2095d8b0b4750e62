#include "sentences/message_form.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "tokengraft/io/chat_templates.h"

#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

/// Where the folder does not say, sentence-transformers looks for these in the template.
bool template_reads_parts(const Checkpoint& checkpoint) {
  const auto sources = chat_template_sources(checkpoint);
  const auto holds = [&](const char* sign) { return sources.begin()->second.text.find(sign) != std::string::npos; };
  return sources.size() != 1 ||
         std::ranges::any_of(std::array{"content[0]", ".type", "'type'", "\"type\"", "message.content["}, holds);
}

}  // namespace

std::shared_ptr<const MessageForm> MessageForm::of(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                                   const EmbedOptions& options) {
  if (!first_stage_object(checkpoint, "/modality_config").contains("message")) return nullptr;
  return std::make_shared<MessageForm>(checkpoint, tokenizer, options);
}

MessageForm::MessageForm(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const EmbedOptions& options)
    : chat_(checkpoint, tokenizer), prompt_(chosen_prompt(checkpoint, options)) {
  const auto format = first_stage_object(checkpoint, "/modality_config/message").value("format", OrderedJson("auto"));
  has_parts_ = format == "auto" ? template_reads_parts(checkpoint) : format != "flat";
  if (options.role != TextRole::any)
    options_.variables["task"] = options.role == TextRole::query ? "query" : "document";
  const auto arguments = first_stage_object(checkpoint, "/processing_kwargs/chat_template");
  for (const auto& item : arguments.items()) {
    constexpr std::array kOfLength = {"max_length", "padding", "truncation", "tokenizer_kwargs"};
    const auto& key = item.key();
    if (std::ranges::count(kOfLength, key) > 0 || (key == "restore_suffix" && item.value() != true) ||
        key == "chat_template")
      refuse_setting(first_stage_file(checkpoint), "processing_kwargs.chat_template." + key, item.value().dump());
    if (key == "add_generation_prompt") {
      options_.add_generation_prompt = item.value() == true;
    } else if (key == "continue_final_message") {
      options_.continue_final_message = item.value() == true;
    } else {
      options_.variables[key] = item.value();
    }
  }
}

std::string MessageForm::render(const std::string& text) const {
  auto messages = OrderedJson::array();
  const auto add = [&](const char* role, const std::string& content) {
    const OrderedJson part = {{"type", "text"}, {"text", content}};
    messages.push_back({{"role", role}, {"content", has_parts_ ? OrderedJson::array({part}) : OrderedJson(content)}});
  };
  if (!prompt_.empty()) add("system", prompt_);
  add("user", text);
  return chat_.render(messages, options_).text;
}

std::pair<SentenceTokenizer::Ids, SentenceTokenizer::Ids> MessageForm::frame(const Tokenizer& tokenizer) const {
  const auto one = tokenizer.encode(render("0"), {.add_special_tokens = false});
  const auto other = tokenizer.encode(render("1 2 3 4"), {.add_special_tokens = false});
  const auto start = std::ranges::mismatch(one, other).in1;
  const auto end = std::ranges::mismatch(one | std::views::reverse, other | std::views::reverse).in1.base();
  return {SentenceTokenizer::Ids(one.begin(), std::min(start, end)), SentenceTokenizer::Ids(end, one.end())};
}

}  // namespace tokengraft
