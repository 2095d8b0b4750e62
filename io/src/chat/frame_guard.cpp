#include "chat/frame_guard.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

/// A noncharacter, which Unicode keeps for such use. It follows the marker's first character.
constexpr std::string_view kGuard = "\uFDD0";

}  // namespace

bool holds_markers(const OrderedJson& value, const std::vector<std::string>& frame) {
  if (value.is_structured())
    return std::ranges::any_of(value, [&](const OrderedJson& item) { return holds_markers(item, frame); });
  return value.is_string() && std::ranges::any_of(frame, [&](const std::string& marker) {
           return value.get_ref<const std::string&>().find(marker) != std::string::npos;
         });
}

void guard_markers(OrderedJson& value, const std::vector<std::string>& frame) {
  if (value.is_structured()) std::ranges::for_each(value, [&](OrderedJson& item) { guard_markers(item, frame); });
  if (!value.is_string()) return;
  auto& text = value.get_ref<std::string&>();
  if (text.find(kGuard) != std::string::npos)
    fail(ErrorKind::unsupported,
         "The conversation holds both a marker of the chat template and U+FDD0, which is no character. Remove one.");
  for (const auto& marker : frame) {
    std::string guarded;
    std::size_t copied = 0;
    for (auto at = text.find(marker); at != std::string::npos; at = text.find(marker, copied)) {
      const auto end = at + first_character(marker).size;
      guarded.append(text, copied, end - copied).append(kGuard);
      copied = end;
    }
    if (copied > 0) text = guarded + text.substr(copied);
  }
}

std::vector<std::size_t> remove_guards(RenderedChat& chat) {
  std::vector<std::size_t> guards;
  std::vector<std::size_t> starts;
  std::string text;
  std::size_t copied = 0;
  for (auto at = chat.text.find(kGuard); at != std::string::npos; at = chat.text.find(kGuard, copied)) {
    text.append(chat.text, copied, at - copied);
    copied = at + kGuard.size();
    guards.push_back(at);
    auto start = text.size();
    while (start > 0 && (text[--start] & 0xC0) == 0x80) {
    }
    starts.push_back(start);
  }
  chat.text = text + chat.text.substr(copied);
  const auto move_back = [&](ChatRange& range) {
    for (auto* offset : {&range.begin, &range.end})
      *offset -= kGuard.size() * (std::ranges::lower_bound(guards, *offset) - guards.begin());
  };
  std::ranges::for_each(chat.assistant, move_back);
  for (auto& turn : chat.turns) {
    move_back(turn.whole);
    move_back(turn.reply);
  }
  return starts;
}

}  // namespace tokengraft
