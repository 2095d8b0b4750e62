#pragma once

#include <span>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/boundary_ids.h"

#include "data/seams.h"

namespace tokengraft {

/// How a model writes texts and chats in ids.
struct Notation {
  using Ids = std::vector<std::int64_t>;

  Notation(const Checkpoint& model, const TokenizerSpec& spec);

  [[nodiscard]] Ids encode(std::string_view text) const {
    return tokenizer.encode(text, {.add_special_tokens = false});
  }

  /// Empty for a marker, which is a special token or an id that has none.
  [[nodiscard]] std::string_view bytes_of(std::int64_t id) const;
  [[nodiscard]] std::string spell(std::span<const std::int64_t> ids) const;

  Tokenizer tokenizer;
  std::vector<std::string> bytes;
  BoundaryIds boundaries;
  Ids start;  ///< See `start_ids`.
  std::optional<std::int64_t> turn_end;
  std::vector<Ids> frame;   ///< See `chat_frame`: around three messages.
  bool adds_space = false;  ///< To the start of a text.
};

/// A document in other ids.
struct Translation {
  Notation::Ids ids;
  std::vector<Seam> seams;  ///< Where both have read the same, and the same comes next. The old ids are the source's.
};

/// Writes one model's documents as another would: the same text in its tokens, with its own markers and chat template.
class Translator {
 public:
  using Ids = Notation::Ids;

  /// Both must outlive it.
  Translator(const Notation& source, const Notation& target);

  [[nodiscard]] Translation operator()(std::span<const std::int64_t> document) const;

  /// The target's marker with the same role, or else with the same text.
  [[nodiscard]] std::optional<std::int64_t> marker_for(std::int64_t id) const;

 private:
  using Phrase = std::pair<Ids, Ids>;

  /// The fixed ids that `document` goes on with from `place`, if any, and the target's for them.
  [[nodiscard]] std::optional<Phrase> phrase_at(std::span<const std::int64_t> document, std::size_t place) const;

  /// `text` has no marker, and comes after `done` ids.
  void append_text(Translation& translation, std::span<const std::int64_t> text, std::size_t done) const;

  const Notation& source_;
  const Notation& target_;
  std::vector<Phrase> frames_;  ///< The longest first. None if the templates agree.
};

}  // namespace tokengraft
