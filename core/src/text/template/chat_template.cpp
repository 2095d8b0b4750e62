#include "tokengraft/core/chat_template.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "text/template/limits.h"
#include "text/template/parser/syntax.h"
#include "text/template/python_text.h"
#include "text/template/renderer.h"
#include "text/template/turns.h"

namespace tokengraft {
namespace {

using jinja::Value;

/// Keeping key order takes time that is quadratic in an object's size.
/// What is wrong with a message; empty if nothing is.
std::string fault_of(const OrderedJson& message) {
  if (!message.is_object()) return concat("is a JSON ", message.type_name(), ", not an object");
  const auto role = message.find("role");
  if (role == message.end() || !role->is_string()) return "has no \"role\" string";
  const auto content = message.find("content");
  if (content == message.end() || content->is_null()) {
    const bool speaks_otherwise = message.contains("tool_calls") || message.contains("tool_responses");
    return speaks_otherwise ? "" : "has neither \"content\" nor \"tool_calls\"";
  }
  if (content->is_string() || content->is_structured() || *role == "tool") return "";
  return concat("has a ", content->type_name(), " as its \"content\", not a string or a list");
}

void require_messages(const OrderedJson& messages, std::string_view what) {
  constexpr std::string_view kForm = R"( Messages look like [{"role": "user", "content": "Hello"}].)";
  if (!messages.is_array()) fail(ErrorKind::usage, what, " is a JSON ", messages.type_name(), ", not a list.", kForm);
  if (messages.empty()) fail(ErrorKind::usage, what, " has no messages.", kForm);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const auto fault = fault_of(messages[i]);
    if (!fault.empty()) fail(ErrorKind::usage, what, ": message ", i + 1, " ", fault, ".", kForm);
  }
}

/// Runs `action`, and makes a sentence about the template of any error.
template <class Action>
auto citing_template(const std::string& name, Action action) {
  try {
    jinja::start_work();
    return action();
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    fail(error.kind(), name, cause.starts_with("line ") ? ", " : ": ", cause, cause.ends_with('.') ? "" : ".");
  }
}

/// Marks where the last message ends. A template that trims the content takes the space away.
constexpr std::string_view kOpenEnd = "\uFDD1 ";

OrderedJson with_open_end(OrderedJson messages) {
  auto* text = &messages.back()["content"];
  if (text->is_array() && !text->empty() && text->back().contains("text")) text = &text->back()["text"];
  if (!text->is_string()) fail(ErrorKind::usage, "The last message has no text to continue.");
  text->get_ref<std::string&>() += kOpenEnd;
  return messages;
}

void cut_at_open_end(RenderedChat& chat) {
  auto size = chat.text.rfind(kOpenEnd.substr(0, kOpenEnd.size() - 1));
  if (size == std::string::npos) fail(ErrorKind::unsupported, "it leaves out the message that is to be continued");
  if (chat.text.compare(size, kOpenEnd.size(), kOpenEnd) != 0)
    size = jinja::strip_right(std::string_view(chat.text).substr(0, size)).size();
  chat.text.resize(size);
  const auto cut = [size](ChatRange& range) { range = {std::min(range.begin, size), std::min(range.end, size)}; };
  std::ranges::for_each(chat.assistant, cut);
  for (auto& turn : chat.turns) {
    cut(turn.whole);
    cut(turn.reply);
  }
}

/// One conversation, of which the template may render any first part.
class Conversation {
 public:
  Conversation(const jinja::Program& program, const OrderedJson& messages, const OrderedJson& variables)
      : program_(program), variables_{{"tools", Value::none()}, {"documents", Value::none()}} {
    for (const auto& [name, value] : variables.get_ref<const OrderedJson::object_t&>()) {
      variables_[name] = Value::of_json(value);
    }
    for (const auto& message : messages) {
      messages_.push_back(Value::of_json(message).as_message(messages_.size()));
      roles_.push_back(message.at("role").get<std::string>());
    }
  }

  [[nodiscard]] RenderedChat render(const ChatOptions& options) const {
    auto rendering = run(messages_, options.add_generation_prompt);
    if (!options.mark_turns) return {.text = std::move(rendering.text)};
    jinja::TurnHints hints{roles_, assistant_header(), std::nullopt, program_.marks_generation};
    if (options.add_generation_prompt) {
      hints.prompt_begin = jinja::generation_prompt_begin(rendering, run(messages_, false), messages_.size());
    }
    return jinja::find_turns(std::move(rendering), hints);
  }

 private:
  [[nodiscard]] jinja::Rendering run(const jinja::Items& messages, bool add_generation_prompt) const {
    jinja::start_work();
    auto variables = variables_;
    variables["messages"] = Value::sequence(messages);
    variables["add_generation_prompt"] = Value::boolean(add_generation_prompt);
    return jinja::render(program_, std::move(variables));
  }

  /// The generation prompt that would follow the first user message.
  [[nodiscard]] std::string assistant_header() const {
    const auto user = std::ranges::find(roles_, "user");
    const auto count = user == roles_.end() ? 1 : user - roles_.begin() + 1;
    const jinja::Items opening(messages_.begin(), messages_.begin() + count);
    const auto prompted = run(opening, true);
    return prompted.text.substr(jinja::generation_prompt_begin(prompted, run(opening, false), opening.size()));
  }

  const jinja::Program& program_;
  jinja::Scope variables_;
  jinja::Items messages_;
  std::vector<std::string> roles_;
};

}  // namespace

struct ChatTemplate::Compiled {
  std::string name;
  jinja::Program program;
};

ChatTemplate::ChatTemplate(std::string_view source, std::string name) {
  if (source.size() > jinja::kMaxSourceBytes) {
    fail(ErrorKind::limit, name, " has ", source.size(), " bytes, past the limit of ", jinja::kMaxSourceBytes, ".");
  }
  require_utf8(source, name);
  auto program = citing_template(name, [&] { return jinja::parse(without_bom(source)); });
  compiled_ = std::make_shared<Compiled>(Compiled{std::move(name), std::move(program)});
}

RenderedChat ChatTemplate::render(const OrderedJson& messages, const ChatOptions& options) const {
  require_messages(messages, "The conversation");
  if (!options.variables.is_object()) {
    fail(ErrorKind::usage, "A chat template's variables must be a JSON object, not ", options.variables.type_name(),
         ".");
  }
  if (options.continue_final_message && options.add_generation_prompt)
    fail(ErrorKind::usage, "A chat can end with the start of a new turn, or continue its last message, but not both.");
  return citing_template(compiled_->name, [&] {
    if (!options.continue_final_message)
      return Conversation(compiled_->program, messages, options.variables).render(options);
    auto chat = Conversation(compiled_->program, with_open_end(messages), options.variables).render(options);
    cut_at_open_end(chat);
    return chat;
  });
}

OrderedJson parse_messages(std::string_view text, std::string_view what) {
  auto messages = parse_record(text, what);
  require_messages(messages, what);
  return messages;
}

}  // namespace tokengraft
