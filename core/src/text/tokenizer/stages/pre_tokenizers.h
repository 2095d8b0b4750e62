#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"

#include "text/tokenizer/piece.h"
#include "text/tokenizer/stages/component.h"

namespace tokengraft::tokenizing {

/// A piece lives only during the call.
using PieceSink = std::function<void(const Piece&)>;

/// Passes on the parts of a piece. No piece is empty.
using Splitter = std::function<void(const Piece&, const PieceSink&)>;

/// The settings that the pre-tokenizer and the decoder of this name share.
struct Metaspace {
  enum class Prepend : std::uint8_t { always, first, never };

  explicit Metaspace(const Component& component);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

class PreTokenizer {
 public:
  explicit PreTokenizer(const OrderedJson& pipeline);

  void split(const Piece& piece, const PieceSink& sink) const { run(0, piece, sink); }

  /// If so, `split` leaves out its last step, `spell_bytes`, which a word that was seen before does not need.
  [[nodiscard]] bool defers_spelling() const { return defers_spelling_; }

 private:
  void run(std::size_t step, const Piece& piece, const PieceSink& sink) const;

  std::vector<Splitter> steps_;
  bool defers_spelling_ = false;
};

}  // namespace tokengraft::tokenizing
