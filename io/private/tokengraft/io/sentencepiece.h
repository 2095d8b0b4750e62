#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft {

/// What we read of a SentencePiece model, such as tokenizer.model.
struct SentencePieceModel {
  enum class Kind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

  struct Piece {
    std::string text;
    float score = 0;
    Kind kind = Kind::normal;
  };

  std::vector<Piece> pieces;    ///< By id.
  std::uint64_t algorithm = 1;  ///< 1 is Unigram, and 2 BPE.
  bool byte_fallback = false;
  std::string character_map;
};

/// Errors name `what`.
SentencePieceModel parse_sentencepiece(std::string_view bytes, const std::string& what);

}  // namespace tokengraft
