#include "tokengraft/io/chat.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

constexpr const char* kConfig = "tokenizer_config.json";

/// By name. Only "default" and "tool_use" are ever chosen, so no other is compiled.
using Templates = std::map<std::string, ChatTemplate>;

Templates compile_templates(const Checkpoint& checkpoint) {
  Templates templates;
  for (const auto& [name, source] : chat_template_sources(checkpoint)) {
    if (name == "default" || name == "tool_use") templates.try_emplace(name, source.text, source.origin);
  }
  return templates;
}

/// `bos_token` and its kind, with those of the model's own, such as Gemma's `boi_token`.
OrderedJson token_variables(const Checkpoint& checkpoint, const OrderedJson& config) {
  auto variables = OrderedJson::object();
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token") && value.is_string()) variables[key] = value;
  }
  const auto extra = config.value("extra_special_tokens", OrderedJson());
  if (extra.is_object()) variables.update(extra);
  for (const auto& [role, token] : special_token_roles(checkpoint)) variables[role + "_token"] = token;
  return variables;
}

/// The tokens that hold any byte of `range`.
ChatRange tokens_of(ChatRange range, const std::vector<TextSpan>& spans) {
  const auto first = std::ranges::partition_point(spans, [&](const auto& span) { return span.end <= range.begin; });
  const auto last = std::partition_point(first, spans.end(), [&](const auto& span) { return span.begin < range.end; });
  const std::size_t begin = first - spans.begin();
  return {begin, range.end == range.begin ? begin : static_cast<std::size_t>(last - spans.begin())};
}

}  // namespace

struct ChatEncoder::Parts {
  Tokenizer tokenizer;
  Templates templates;
  OrderedJson variables;
};

ChatEncoder::ChatEncoder(const Checkpoint& checkpoint) : ChatEncoder(checkpoint, load_tokenizer(checkpoint)) {}

ChatEncoder::ChatEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  const auto config = checkpoint.config(kConfig);
  auto templates = compile_templates(checkpoint);
  if (templates.empty()) {
    fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has no default chat template. Use an instruction-tuned ",
         "model, or put a chat_template.jinja in the model's folder.");
  }
  parts_ = std::make_shared<Parts>(Parts{tokenizer, std::move(templates), token_variables(checkpoint, config)});
}

RenderedChat ChatEncoder::render(const OrderedJson& messages, const ChatOptions& options) const {
  const auto& templates = parts_->templates;
  const bool has_tools = options.variables.contains("tools") && !options.variables.at("tools").is_null();
  const auto chosen = templates.find(has_tools && templates.contains("tool_use") ? "tool_use" : "default");
  if (chosen == templates.end()) {
    fail(ErrorKind::not_found, "The model's only chat template is for tool use. Give it tools, or put a ",
         "chat_template.jinja in the model's folder.");
  }
  auto complete = options;
  if (complete.variables.is_object()) {
    for (const auto& [name, token] : parts_->variables.items()) complete.variables.emplace(name, OrderedJson(token));
  }
  return chosen->second.render(messages, complete);
}

EncodedChat ChatEncoder::encode(const OrderedJson& messages, const ChatOptions& options) const {
  auto rendered = render(messages, options);
  auto [ids, spans] = parts_->tokenizer.encode_with_spans(rendered.text, {.add_special_tokens = false});
  EncodedChat chat{std::move(ids), std::vector<bool>(spans.size()), std::move(rendered.turns)};
  for (const auto& range : rendered.assistant) {
    const auto [begin, end] = tokens_of(range, spans);
    for (auto at = begin; at < end; ++at) chat.assistant[at] = true;
  }
  for (auto& turn : chat.turns) {
    // A token that straddles two turns belongs to the later, unless it ends a reply.
    const auto end = tokens_of({turn.whole.end, turn.whole.end}, spans).begin;
    const auto previous_end = &turn == &chat.turns.front() ? 0 : (&turn - 1)->whole.end;
    const auto begin = std::max(previous_end, tokens_of(turn.whole, spans).begin);
    const auto reply = tokens_of(turn.reply, spans);
    turn.whole = {begin, std::max({begin, end, reply.end})};
    turn.reply = {std::max(begin, reply.begin), std::max(begin, reply.end)};
  }
  return chat;
}

}  // namespace tokengraft
