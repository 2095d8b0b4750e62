#include "tokengraft/io/chat.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/tokenizer_files.h"

#include "chat/frame_guard.h"
#include "chat/template_habits.h"
#include "chat/thoughts.h"
#include "chat/tool_results.h"
#include "chat/whole_chat.h"

namespace tokengraft {
namespace {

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

bool is_weightless(const OrderedJson& message) { return message.contains("weight") && message["weight"] == 0; }

/// Takes the replies of weight 0 out of what the assistant wrote.
void drop_weightless(RenderedChat& chat, const OrderedJson& messages) {
  for (std::size_t i = 0; i < std::min(messages.size(), chat.turns.size()); ++i) {
    if (!is_weightless(messages[i])) continue;
    const auto turn = chat.turns[i].whole;
    // A template that joins two replies leaves nothing to tell them apart by.
    const bool joined = turn.begin == turn.end || (i + 1 < messages.size() && messages[i + 1]["role"] == "assistant" &&
                                                   !is_weightless(messages[i + 1]) &&
                                                   chat.turns[i + 1].whole.begin == chat.turns[i + 1].whole.end);
    if (joined)
      fail(ErrorKind::unsupported, "Message ", i + 1, " has weight 0, but the chat template joins it with another.");
    std::erase_if(chat.assistant, [&](ChatRange range) { return range.begin >= turn.begin && range.begin < turn.end; });
  }
}

EncodedChat tokens_of(RenderedChat rendered, const Tokenizer& tokenizer, const TemplateHabits& habits,
                      std::span<const std::size_t> literal) {
  auto [ids, spans] = tokenizer.encode_with_spans(rendered.text, {.add_special_tokens = false}, literal);
  EncodedChat chat{std::move(ids), std::vector<bool>(spans.size()), std::move(rendered.turns)};
  for (auto range : rendered.assistant) {
    // Where the next header is all that ends a reply, the assistant writes that too.
    const auto next = rendered.text.find_first_not_of(" \t\r\n", range.end);
    if (habits.leaves_replies_open && next != std::string::npos) {
      const auto header = tokens_of({next, next + 1}, spans).begin;
      if (header < spans.size() && (chat.ids[header] == habits.turn_end || tokenizer.is_special(chat.ids[header])))
        range.end = next + 1;
    }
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

/// Ends a final reply that nothing follows.
void close_reply(RenderedChat& chat, const std::string& closing) {
  if (chat.assistant.empty() || chat.text.find_first_not_of(" \t\r\n", chat.assistant.back().end) != std::string::npos)
    return;
  chat.text.resize(chat.assistant.back().end);
  chat.text += closing;
  chat.assistant.back().end = chat.turns.back().whole.end = chat.turns.back().reply.end = chat.text.size();
}

}  // namespace

struct ChatEncoder::Parts {
  Tokenizer tokenizer;
  Templates templates;
  OrderedJson variables;
  std::string sources;
  std::optional<TemplateHabits> habits;

  [[nodiscard]] RenderedChat render(const OrderedJson& messages, const ChatOptions& options) const {
    const bool has_tools = options.variables.contains("tools") && !options.variables.at("tools").is_null();
    const auto chosen = templates.find(has_tools && templates.contains("tool_use") ? "tool_use" : "default");
    if (chosen == templates.end()) {
      fail(ErrorKind::not_found, "The model's only chat template is for tool use. Give it tools, or put a ",
           "chat_template.jinja in the model's folder.");
    }
    auto complete = options;
    if (complete.variables.is_object()) {
      for (const auto& [name, token] : variables.items()) complete.variables.emplace(name, OrderedJson(token));
    }
    return chosen->second.render(messages, complete);
  }

  [[nodiscard]] RenderChat renderer() const {
    return [this](const OrderedJson& messages, const ChatOptions& options) { return render(messages, options); };
  }

  /// `finish` sees the rendering before it is tokenized.
  [[nodiscard]] EncodedChat encode(const OrderedJson& messages, const ChatOptions& options,
                                   const std::function<void(RenderedChat&)>& finish) const {
    const auto& frame = habits->frame;
    const auto tools = options.variables.contains("tools") ? options.variables["tools"] : OrderedJson();
    RenderedChat chat;
    const auto render_marked = [&](const OrderedJson& turns, const ChatOptions& given) {
      chat = render(turns, given);
      if (given.mark_turns) exclude_results(chat, turns, given, renderer(), *habits);
    };
    std::vector<std::size_t> literal;
    if (holds_markers(messages, frame) || holds_markers(tools, frame)) {
      auto [guarded, given] = std::pair(messages, options);
      guard_markers(guarded, frame);
      if (!tools.is_null()) guard_markers(given.variables["tools"], frame);
      render_marked(guarded, given);
      literal = remove_guards(chat);
    } else {
      render_marked(messages, options);
    }
    drop_weightless(chat, messages);
    if (finish) finish(chat);
    return tokens_of(std::move(chat), tokenizer, *habits, literal);
  }
};

ChatEncoder::ChatEncoder(const Checkpoint& checkpoint) : ChatEncoder(checkpoint, load_tokenizer(checkpoint)) {}

ChatEncoder::ChatEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  const auto config = checkpoint.config(kTokenizerConfigFile);
  auto templates = compile_templates(checkpoint);
  if (templates.empty()) {
    fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has no default chat template. Use an instruction-tuned ",
         "model, or give it one with 'add-tokens --chat-template chatml' and train it.");
  }
  auto parts = std::make_shared<Parts>(Parts{tokenizer, std::move(templates), token_variables(checkpoint, config)});
  for (const auto& source : chat_template_sources(checkpoint)) parts->sources += source.second.text;
  auto& habits = parts->habits.emplace(parts->renderer(), tokenizer);
  if (!habits.turn_end && parts->variables.contains("eos_token")) habits.closing = parts->variables["eos_token"];
  parts_ = std::move(parts);
}

RenderedChat ChatEncoder::render(const OrderedJson& messages, const ChatOptions& options) const {
  auto chat = parts_->render(messages, options);
  if (options.mark_turns) exclude_results(chat, messages, options, parts_->renderer(), *parts_->habits);
  return chat;
}

EncodedChat ChatEncoder::encode(const OrderedJson& messages, const ChatOptions& options) const {
  return parts_->encode(messages, options, nullptr);
}

OrderedJson ChatEncoder::fitted(OrderedJson messages) const { return parts_->habits->fitted(std::move(messages)); }

EncodedChat ChatEncoder::encode_whole(const OrderedJson& messages, const ChatOptions& options, bool closed) const {
  const auto& habits = *parts_->habits;
  const auto& sources = parts_->sources;
  const bool reads_responses = sources.find("tool_responses") != std::string::npos;
  const auto shaped = fitted(with_thoughts_placed(reads_responses ? messages : with_results_as_messages(messages),
                                                  options, parts_->renderer(), habits, sources));
  const bool ends_in_call = !shaped.empty() && shaped.back().contains("tool_calls") && !habits.call_closing.empty();
  return parts_->encode(shaped, options, [&](RenderedChat& chat) {
    require_whole_chat(shaped, options, chat.text, parts_->renderer(), sources);
    reveal_thought_markers(chat.text);
    if (closed && habits.leaves_replies_open) close_reply(chat, ends_in_call ? habits.call_closing : habits.closing);
  });
}

std::optional<std::int64_t> ChatEncoder::turn_end() const { return parts_->habits->turn_end; }

std::optional<std::int64_t> turn_end_id(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  if (!chat_template_sources(checkpoint).contains("default")) return std::nullopt;
  // Plain text needs no template. Whatever runs a chat reports what is wrong with it.
  return unless_refused([&] { return ChatEncoder(checkpoint, tokenizer).turn_end(); }).value_or(std::nullopt);
}

}  // namespace tokengraft
