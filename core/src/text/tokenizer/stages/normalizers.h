#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tokengraft/core/json.h"

#include "text/tokenizer/piece.h"
#include "text/tokenizer/stages/character_forms.h"
#include "text/tokenizer/stages/component.h"

namespace tokengraft::tokenizing {

/// Writes the new form of a piece, which is never empty.
using Rewriter = std::function<void(const Piece& in, Rewrite& out)>;

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };
Rewriter unicode_normalizer(NormalForm form);

/// SentencePiece's character map.
Rewriter precompiled_normalizer(const Component& component);

void spell_bytes(const Piece& in, Rewrite& out);

class Normalizer {
 public:
  explicit Normalizer(const OrderedJson& pipeline);

  /// The result lives only during the call of `use`.
  void normalize(const Piece& piece, const std::function<void(const Piece&)>& use) const;

 private:
  void run_steps(const Piece& piece, const std::function<void(const Piece&)>& use) const;

  std::vector<Rewriter> steps_;
  std::optional<CharacterForms> forms_;  ///< Only if no step joins characters, or minds a text's ends.
};

}  // namespace tokengraft::tokenizing
