#include "text/template/turns.h"

#include <algorithm>

#include "text/template/limits.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

constexpr std::string_view kAssistant = "assistant";
constexpr auto kNowhere = std::string_view::npos;

std::size_t common_prefix(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Templates write BOS, tools and a default system prompt around the first turns, in or before their loop. Those
/// turns are found by their headers: the assistant's, with their own role in it.
std::size_t find_header(std::string_view text, std::size_t from, const std::string& header, const std::string& role) {
  const auto role_at = header.find(kAssistant);
  return role_at == 0 || role_at == kNowhere ? kNowhere : find_text(text, header.substr(0, role_at) + role, from);
}

/// An earlier turn may have only the first part of the header: Qwen 3 prompts with a thinking block that it later
/// drops.
std::size_t header_size(std::string_view turn, std::string_view header) {
  if (turn.starts_with(header)) return header.size();
  // What follows the line or token that names the role may be content which happens to start the same way.
  const auto shared = header.substr(0, common_prefix(turn, header));
  const auto line_end = shared.find('\n');
  return (line_end != kNowhere ? line_end : shared.find_first_of(">]")) + 1;
}

/// Newer Mistral templates merge neighbours of one role into new messages. The first of them gets the pass.
void match_rebuilt_passes(Rendering& rendering, const std::vector<std::string>& roles) {
  auto pass = rendering.rebuilt_passes.begin();
  const auto end = rendering.rebuilt_passes.end();
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (rendering.passes.contains(i)) continue;
    const bool starts_reply = roles[i] == kAssistant && (i == 0 || roles[i - 1] != kAssistant);
    while (starts_reply && pass != end && pass->first != kAssistant) ++pass;
    if (pass != end && pass->first == roles[i]) rendering.passes[i] = pass++->second;
  }
}

std::vector<ChatTurn> divide(const Rendering& rendering, const TurnHints& hints) {
  const auto& roles = hints.roles;
  const std::size_t first_spoken =
      std::ranges::find_if(roles, [](const auto& role) { return role != "system"; }) - roles.begin();
  std::vector<ChatTurn> turns(roles.size());
  auto end = hints.prompt_begin.value_or(rendering.text.size());
  for (auto i = roles.size(); i-- > 0;) {
    const auto pass = rendering.passes.find(i);
    const bool has_pass = pass != rendering.passes.end() && pass->second.begin < end;
    auto begin = has_pass ? pass->second.begin : end;
    if (i == 0 || i == first_spoken) {
      const auto before_end = std::string_view(rendering.text).substr(0, end);
      const auto header = find_header(before_end, has_pass ? begin : 0, hints.header, roles[i]);
      if (header != kNowhere) begin = header;
    }
    turns[i] = {roles[i], {begin, end}, {end, end}};
    if (has_pass && roles[i] == kAssistant && !hints.marks_generation && begin < pass->second.end) {
      const auto text = std::string_view(rendering.text).substr(begin, std::min(end, pass->second.end) - begin);
      const auto header = header_size(text, hints.header);
      turns[i].reply = {begin + header, begin + header + strip_right(text.substr(header)).size()};
    }
    end = begin;
  }
  return turns;
}

void take_replies_from_blocks(RenderedChat& chat) {
  auto turn = chat.turns.begin();
  for (const auto& block : chat.assistant) {
    while (turn != chat.turns.end() && turn->whole.end <= block.begin) ++turn;
    if (turn == chat.turns.end() || turn->role != kAssistant) continue;
    turn->reply = {std::clamp(block.begin, turn->whole.begin, turn->reply.begin),
                   std::clamp(block.end, turn->whole.begin, turn->whole.end)};
  }
}

}  // namespace

std::size_t generation_prompt_begin(const Rendering& prompted, const Rendering& plain, std::size_t count) {
  // Some templates write the header even unasked, and some write an end token that starts as the header does.
  const auto shared = common_prefix(prompted.text, plain.text);
  const auto last = plain.passes.find(count - 1);
  const bool only_adds = shared == plain.text.size() && shared < prompted.text.size();
  return only_adds || last == plain.passes.end() ? shared : std::min(shared, last->second.end);
}

RenderedChat find_turns(Rendering rendering, const TurnHints& hints) {
  match_rebuilt_passes(rendering, hints.roles);
  RenderedChat chat{.turns = divide(rendering, hints)};
  if (hints.marks_generation) {
    chat.assistant = rendering.generation_blocks;
    take_replies_from_blocks(chat);
  } else {
    bool placed = std::ranges::find(hints.roles, kAssistant) == hints.roles.end();
    for (std::size_t i = 0; i < chat.turns.size(); ++i) {
      const auto& turn = chat.turns[i];
      if (turn.role == kAssistant && rendering.passes.contains(i)) placed = true;
      if (turn.reply.end > turn.reply.begin) chat.assistant.push_back(turn.reply);
    }
    if (!placed) {
      fail(ErrorKind::unsupported, "no loop over the messages writes an assistant's turn, so its text cannot be ",
           "marked. Put {% generation %} and {% endgeneration %} around that text in the template");
    }
  }
  const auto size = rendering.text.size();
  if (hints.prompt_begin) chat.turns.push_back({std::string(kAssistant), {*hints.prompt_begin, size}, {size, size}});
  chat.text = std::move(rendering.text);
  return chat;
}

}  // namespace tokengraft::jinja
