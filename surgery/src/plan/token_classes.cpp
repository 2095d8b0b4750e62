#include "tokengraft/surgery/token_classes.h"

#include <array>

#include "plan/piece_cutter.h"
#include "plan/token_index.h"

namespace tokengraft {
namespace {

/// A vocabulary without its special tokens.
struct OrdinaryTokens {
  OrdinaryTokens(const TokenizerSpec& spec, std::int64_t rows) : index(spec, rows), cutter(spec), by_id(rows) {
    for (const auto& token : index.tokens()) {
      if (token.kind != TokenKind::special && !token.text.empty()) by_id[token.id] = &token;
    }
  }

  [[nodiscard]] const NewToken* with_id(std::int64_t id) const { return id < std::ssize(by_id) ? by_id[id] : nullptr; }

  [[nodiscard]] const NewToken* with_text(const std::string& text) const {
    const auto id = index.find(text);
    return id ? with_id(*id) : nullptr;
  }

  /// Of a token that is not here. Where the cut changes its text, the longest token that it starts with.
  [[nodiscard]] const NewToken* first_piece(const NewToken& token) const {
    const auto pieces = cutter.cut(token);
    const auto* piece = pieces.empty() ? nullptr : with_id(pieces.front());
    if (piece != nullptr && token.text.starts_with(piece->text)) return piece;
    for (auto size = token.text.size(); size-- > 1;) {
      if (const auto* start = with_text(token.text.substr(0, size))) return start;
    }
    return nullptr;
  }

  TokenIndex index;
  PieceCutter cutter;
  std::vector<const NewToken*> by_id;
};

}  // namespace

std::vector<std::string> token_bytes(const TokenizerSpec& spec) {
  std::vector<std::string> bytes(spec.id_count());
  const TokenIndex index(spec, spec.id_count());
  for (const auto& token : index.tokens()) {
    if (token.kind != TokenKind::special) bytes[token.id] = token.text;
  }
  return bytes;
}

SharedBeginnings shared_beginnings(const TokenizerSpec& first, std::int64_t first_rows, const TokenizerSpec& second,
                                   std::int64_t second_rows) {
  const std::array sides = {OrdinaryTokens(first, first_rows), OrdinaryTokens(second, second_rows)};
  const auto beginnings_of = [&](std::size_t own) {
    std::vector<std::int64_t> found;
    for (const auto* token : sides[own].by_id) {
      // Each piece is shorter than the last.
      for (auto other = 1 - own; token != nullptr && sides[other].with_text(token->text) == nullptr; other = 1 - other)
        token = sides[other].first_piece(*token);
      found.push_back(token == nullptr ? -1 : sides[0].index.find(token->text).value());
    }
    return found;
  };
  return {beginnings_of(0), beginnings_of(1)};
}

}  // namespace tokengraft
