#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tokengraft/io/prompt.h"

namespace tokengraft::cli {

/// The model's side of a conversation.
struct Partner {
  std::function<MarkedIds(const OrderedJson& messages)> encode;  ///< With the start of the assistant's turn.
  std::function<std::string(MarkedIds prompt)> answer;
  std::int64_t context = 0;
  std::int64_t reply_tokens = 0;  ///< The most that `answer` adds.
};

/// Answers each line of standard input until it ends, and returns all the messages.
OrderedJson converse(const Partner& partner, const std::optional<std::string>& system);

}  // namespace tokengraft::cli
