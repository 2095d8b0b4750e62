#pragma once

#include <string>
#include <string_view>

namespace tokengraft {

/// Tells the markers that frame a template's turns from those that stand inside a message, as around a tool call or a
/// thought. Only the first kind may be special: `skip_special_tokens` would hide the second from a program that parses
/// replies.
class TurnFrame {
 public:
  /// Finds nothing in a template that cannot be run.
  explicit TurnFrame(const std::string& source);

  [[nodiscard]] bool frames(std::string_view marker) const;

  /// Whether the assistant writes it within a reply.
  [[nodiscard]] bool is_inside_replies(std::string_view marker) const;

 private:
  std::string opening_;  ///< What precedes the first question, with a system message and without.
  std::string turns_;    ///< What follows it in a plain chat.
  std::string call_;     ///< What follows it if the reply thinks, and calls a tool.
  std::string result_;   ///< What that tool's result adds.
  std::string prompt_;   ///< What follows it if the reply is yet to come.
};

}  // namespace tokengraft
