#include "tokengraft/io/sentencepiece.h"

#include <cstring>
#include <functional>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

struct Field {
  std::uint64_t number = 0;
  std::uint64_t value = 0;
  std::string_view bytes;
};

/// Visits the fields of a protobuf message.
void for_each_field(std::string_view message, const std::string& what, const std::function<void(const Field&)>& visit) {
  const auto take = [&](std::uint64_t size) {
    if (size > message.size()) fail(ErrorKind::unsupported, what, " is not a SentencePiece model, or is cut short.");
    return std::exchange(message, message.substr(size)).substr(0, size);
  };
  const auto varint = [&] {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(take(1)[0]);
      value |= static_cast<std::uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) break;
    }
    return value;
  };
  while (!message.empty()) {
    const auto key = varint();
    const auto wire = key % 8;
    visit(wire == 0 ? Field{key / 8, varint()} : Field{key / 8, 0, take(wire == 2 ? varint() : wire == 1 ? 8 : 4)});
  }
}

}  // namespace

// The numbers are those of sentencepiece_model.proto.
SentencePieceModel parse_sentencepiece(std::string_view bytes, const std::string& what) {
  SentencePieceModel model;
  for_each_field(bytes, what, [&](const Field& part) {
    if (part.number == 1) model.pieces.emplace_back();
    if (part.number > 3) return;
    for_each_field(part.bytes, what, [&](const Field& field) {
      const auto is = [&](std::uint64_t outer, std::uint64_t inner) {
        return part.number == outer && field.number == inner;
      };
      if (is(1, 1)) model.pieces.back().text = field.bytes;
      if (is(1, 2) && field.bytes.size() == sizeof(float))
        std::memcpy(&model.pieces.back().score, field.bytes.data(), sizeof(float));
      if (is(1, 3)) model.pieces.back().kind = static_cast<SentencePieceModel::Kind>(field.value);
      if (is(2, 3)) model.algorithm = field.value;
      if (is(2, 35)) model.byte_fallback = field.value != 0;
      if (is(3, 2)) model.character_map = field.bytes;
    });
  });
  for (const auto& piece : model.pieces) require_utf8(piece.text, "A piece of " + what);
  return model;
}

}  // namespace tokengraft
