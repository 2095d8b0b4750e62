#include "chat/whole_chat.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "chat/thoughts.h"

namespace tokengraft {
namespace {

/// A string of the conversation that must show in its rendering.
struct Part {
  OrderedJson::json_pointer place;  ///< Within {"messages", "tools"}.
  std::string text;
  std::size_t message = 0;
  const char* name = "";
  std::size_t marks = 1;  ///< How many it was given.
};

void add_part(std::vector<Part>& parts, const OrderedJson& holder, const char* key,
              const OrderedJson::json_pointer& above, std::size_t message, const char* name) {
  if (holder.contains(key) && holder[key].is_string()) parts.push_back({above / key, holder[key], message, name});
}

std::vector<Part> parts_of(const OrderedJson& messages, const OrderedJson& tools, std::optional<std::size_t> last) {
  using Pointer = OrderedJson::json_pointer;
  std::vector<Part> parts;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const auto& turn = messages[i];
    const auto place = Pointer() / "messages" / i;
    add_part(parts, turn, "content", place, i + 1, "content");
    for (std::size_t n = 0; turn["content"].is_array() && n < turn["content"].size(); ++n)
      add_part(parts, turn["content"][n], "text", place / "content" / n, i + 1, "content");
    for (std::size_t n = 0; turn.contains("tool_calls") && n < turn["tool_calls"].size(); ++n) {
      const auto& function = turn["tool_calls"][n]["function"];
      parts.push_back({place / "tool_calls" / n / "function", function["name"].is_string() ? function["name"] : "",
                       i + 1, "tool_calls"});
    }
    if (i != last) continue;
    for (const auto& [key, value] : turn.items()) {
      const auto* const known = std::ranges::find(kThoughtKeys, lower_case(key));
      const auto thought = known == kThoughtKeys.end() ? std::nullopt : text_of_content(value);
      if (thought) parts.push_back({place / key, *thought, i + 1, *known});
    }
  }
  for (std::size_t n = 0; n < tools.size(); ++n) {
    const bool wrapped = tools[n].contains("function");
    const auto place = Pointer() / "tools" / n;
    add_part(parts, wrapped ? tools[n]["function"] : tools[n], "name", wrapped ? place / "function" : place, 0,
             "tools");
  }
  return parts;
}

std::string mark_of(std::size_t index) { return concat("qzx", index, "xzq"); }

/// `text`, with `mark` after each stretch that a marker ends, as a template may cut out what lies between two.
std::pair<std::string, std::size_t> marked_throughout(const std::string& text, const std::string& mark) {
  std::string marked;
  std::size_t count = 1;
  bool has_words = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (has_words && (text[at] == '<' || text.compare(at, 2, "[/") == 0)) {
      marked += mark;
      ++count;
    }
    marked += text[at];
    if (text[at] != ' ' && text[at] != '\n')
      has_words = text[at] != '<' && text[at] != '>' && !ends_by_opening_a_thought(marked);
  }
  return {marked + mark, count};
}

std::size_t occurrences_of(const std::string& mark, const std::string& text) {
  std::size_t count = 0;
  for (auto at = text.find(mark); at != std::string::npos; at = text.find(mark, at + 1)) ++count;
  return count;
}

/// A template may trim, escape or cut a text, so parts that are not there as they stand are looked for by marks.
std::string marked_rendering(std::vector<Part>& parts, OrderedJson whole, ChatOptions options,
                             const RenderChat& render) {
  const auto last = final_reply(whole["messages"], options);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    auto& value = whole[parts[i].place];
    if (value.is_string() && last && parts[i].message == *last + 1) {
      std::tie(value, parts[i].marks) = marked_throughout(parts[i].text, mark_of(i));
    } else if (!value.is_object()) {
      value = parts[i].text + mark_of(i);
    } else {  // A call shows by its name or by its arguments.
      value["name"] = mark_of(i);
      value["arguments"] = value["arguments"].is_string() ? OrderedJson(concat("{\"", mark_of(i), "\": 1}"))
                                                          : OrderedJson{{mark_of(i), 1}};
    }
  }
  options.mark_turns = options.continue_final_message = false;
  if (!whole["tools"].is_null()) options.variables["tools"] = whole["tools"];
  return render(whole["messages"], options).text;
}

void require_known_roles(const OrderedJson& messages, const std::string& source) {
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const auto& role = messages[i]["role"].get_ref<const std::string&>();
    const auto& content = messages[i]["content"];
    if (role != "tool" && role != "ipython" && !content.is_null() && !content.is_string() && !text_of_content(content))
      fail(ErrorKind::unsupported, "Message ", i + 1, " has content that is not text. Only text parts can be learned.");
    if (std::ranges::count(std::array{"system", "developer", "user", "assistant", "tool", "ipython"}, role) > 0)
      continue;
    if (source.find('"' + role + '"') != std::string::npos || source.find('\'' + role + '\'') != std::string::npos)
      continue;
    fail(ErrorKind::unsupported, "Message ", i + 1, " has the role ", in_quotes(role),
         ", which neither tokengraft nor the chat template knows, ",
         "so nothing says whether to learn it. Use system, user, assistant or tool.");
  }
}

}  // namespace

void require_whole_chat(const OrderedJson& messages, const ChatOptions& options, const std::string& text,
                        const RenderChat& render, const std::string& source) {
  require_known_roles(messages, source);
  const auto tools = options.variables.value("tools", OrderedJson());
  auto doubtful = parts_of(messages, tools, final_reply(messages, options));
  std::size_t at = 0;
  std::erase_if(doubtful, [&](const Part& part) {
    if (part.text.find_first_not_of(" \t\r\n") == std::string::npos) return true;
    // Content stands in order. A name, or a few letters, may be there by chance.
    constexpr std::size_t kShortest = 12;
    const bool tells = std::string_view(part.name) == "content" && part.text.size() >= kShortest;
    const auto found = tells ? text.find(part.text, at) : std::string::npos;
    if (found != std::string::npos) at = found + part.text.size();
    return found != std::string::npos;
  });
  if (doubtful.empty()) return;
  const auto marked = marked_rendering(doubtful, {{"messages", messages}, {"tools", tools}}, options, render);
  for (const auto& part : doubtful) {
    const auto found = occurrences_of(mark_of(&part - doubtful.data()), marked);
    if (found >= part.marks) continue;
    if (found > 0) {
      fail(ErrorKind::unsupported, "The chat template cuts a part out of message ", part.message,
           ", such as its thought, which would be lost. Remove that part, or install a template that writes it with "
           "'tokengraft add-tokens --chat-template'.");
    }
    fail(ErrorKind::unsupported, "The chat template does not write the \"", part.name, "\" of ",
         part.message == 0 ? "this record"
                           : concat("message ", part.message, " (",
                                    printable(messages[part.message - 1]["role"].get<std::string>()), ")"),
         ", which would be lost. Put that in a message's content, or install a template that writes it with "
         "'tokengraft add-tokens --chat-template'.");
  }
}

}  // namespace tokengraft
