#include <algorithm>
#include <cctype>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/trial_chats.h"
#include "tokengraft/surgery/add_tokens.h"

#include "plan/add/chatml.h"
#include "plan/add/turn_frame.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// The size of the <...> or [CAPITALS] that `text` starts with; 0 if there is none.
std::size_t marker_size(std::string_view text) {
  if (text.starts_with('[')) {
    const auto end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", 1);
    const bool has_letter =
        std::ranges::any_of(text.substr(0, end), [](unsigned char c) { return std::isupper(c) != 0; });
    return end != std::string_view::npos && text[end] == ']' && has_letter ? end + 1 : 0;
  }
  const auto brackets = text.find_first_not_of('<');
  if (brackets == 0 || brackets > 2) return 0;
  const auto end = text.find_first_of("<> \t\n", brackets);
  return end != std::string_view::npos && end > brackets && text.substr(end).starts_with(std::string(brackets, '>'))
             ? end + brackets
             : 0;
}

/// Conversations from the plainest on. A template may refuse any but the first.
std::vector<OrderedJson> sample_chats() {
  const auto message = [](const char* role) { return chat_message(role, "."); };
  const auto call = chat_call("f", OrderedJson::object(), ".");
  auto result = message("tool");
  result["tool_call_id"] = kCallId;
  auto thoughtful = call;
  thoughtful["reasoning_content"] = ".";
  return {{message("user"), message("assistant"), message("user")},
          {message("system"), message("user"), message("assistant")},
          {message("user"), call, result, message("assistant")},
          {message("user"), thoughtful}};
}

std::vector<AddedToken> written_markers(const std::string& source, const std::string& what) {
  const ChatTemplate chat_template(source, what);
  const TurnFrame frame(source);
  std::vector<AddedToken> markers;
  const auto add = [&](const std::string& marker) {
    if (std::ranges::count(markers, marker, &AddedToken::content) == 0)
      markers.push_back({.content = marker, .special = frame.frames(marker)});
  };
  const auto chats = sample_chats();
  for (const auto& messages : chats) {
    const ChatOptions options{messages.back()["role"] == "user", false, {{"bos_token", ""}, {"eos_token", ""}}};
    const auto render = [&] { return chat_template.render(messages, options).text; };
    const auto text = &messages == chats.data() ? render() : unless_refused(render).value_or("");
    for (std::size_t at = 0; at < text.size();) {
      const auto marker = text.substr(at, marker_size(std::string_view(text).substr(at)));
      // A call's own brackets, as <function=f>, hold its name.
      if (!marker.empty() && marker.find("=f") == std::string::npos) {
        add(marker);
        // A template may open a thought for the model to close, and only look for the closing marker.
        if (const auto closing = "</" + marker.substr(1); source.find(closing) != std::string::npos) add(closing);
      }
      at += std::max<std::size_t>(1, marker.size());
    }
  }
  return markers;
}

NewChatTemplate of_file(const fs::path& path) {
  const auto content = read_text(path);
  require_utf8(content, concat(path));
  std::string text(without_bom(content));
  if (lower_case(path.extension().string()) == ".json") {
    const auto stored = parse_config(text, concat(path)).value("chat_template", OrderedJson());
    if (!stored.is_string()) fail(ErrorKind::not_found, path, " has no \"chat_template\" string.");
    text = stored;
  } else {
    for (auto at = text.find("\r\n"); at != std::string::npos; at = text.find("\r\n", at)) text.erase(at, 1);
  }
  if (text.find("messages") == std::string::npos)
    fail(ErrorKind::usage, path, " is no chat template: it never reads `messages`.");
  return {{{"default", text}}, written_markers(text, concat(path)), {}, path};
}

NewChatTemplate of_model(const Checkpoint& model) {
  NewChatTemplate found{.roles = special_token_roles(model), .path = model.path};
  std::string all;
  for (const auto& [name, source] : chat_template_sources(model)) all += found.sources[name] = source.text;
  if (!found.sources.contains("default"))
    fail(ErrorKind::not_found, in_quotes(model.name), " has no default chat template.");
  const auto spec = load_tokenizer_spec(model);
  const TurnFrame frame(found.sources["default"]);
  for (auto token : spec ? spec->added_tokens : std::vector<AddedToken>()) {
    // A word or a run of spaces in a template may be part of its code.
    const bool is_marker = token.special || token.content.find_first_of("<[") != std::string::npos;
    if (!is_marker || all.find(token.content) == std::string::npos) continue;
    token.special = token.special && !frame.is_inside_replies(token.content);
    found.markers.push_back(std::move(token));
  }
  return found;
}

}  // namespace

NewChatTemplate NewChatTemplate::open(const std::string& source) {
  if (lower_case(source) == "chatml") {
    const std::string text(kChatMl);
    return {.sources = {{"default", text}}, .markers = written_markers(text, source), .starts_as_text = true};
  }
  std::error_code reported_on_opening;
  const bool is_file = fs::exists(source, reported_on_opening) ? !fs::is_directory(source)
                                                               : source.ends_with(".jinja") || source.ends_with(".txt");
  return is_file ? of_file(source) : of_model(Checkpoint::open(source, {.weights = false}));
}

}  // namespace tokengraft
