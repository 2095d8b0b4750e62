#include "apply/describe_edit.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/io/model_card.h"

namespace tokengraft {
namespace {

/// "2 tokens: `a`, `b`". Many are only counted, as those learned from a corpus may tell what it holds.
template <class Tokens>
std::string counted_tokens(const Tokens& tokens) {
  constexpr std::size_t kMostNamed = 12;
  auto text = concat(tokens.size(), tokens.size() == 1 ? " token" : " tokens");
  if (tokens.size() > kMostNamed) return text;
  const char* separator = ": ";
  for (const auto& token : tokens) text += std::exchange(separator, ", ") + markdown_code(token.first);
  return text;
}

}  // namespace

std::string describe_edit(const VocabEdit& edit) {
  std::string text;
  if (edit.swap) {
    text = "Replaced the tokenizer with another model's. ";
  } else {
    if (!edit.added.empty()) text += concat("Added ", counted_tokens(edit.added), ". ");
    const auto kept = std::ranges::count_if(edit.kept, [&](auto id) { return id >= 0 && id < edit.old_token_rows; });
    if (kept < edit.old_token_rows && edit.new_rows() < edit.old_rows)
      text += concat("Removed ", edit.old_token_rows - kept, " of the tokens. ");
    if (const auto& update = edit.tokenizer) {
      if (!update->renames.empty()) text += concat("Renamed ", counted_tokens(update->renames), ". ");
      if (update->chat_templates) text += "Installed a chat template. ";
      for (const auto& [role, token] : update->roles)
        text += concat("Made ", markdown_code(token), " the ", markdown_code(role), " token. ");
    }
  }
  if (text.empty()) text = "Edited the vocabulary. ";
  return edit.new_rows() == edit.old_rows
             ? concat(text, "The embedding matrix keeps its ", edit.old_rows, " rows.")
             : concat(text, "The embedding matrix went from ", edit.old_rows, " to ", edit.new_rows(), " rows.");
}

}  // namespace tokengraft
