#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/string_index.h"
#include "tokengraft/core/tokenizer_spec.h"

#include "text/tokenizer/stages/component.h"

namespace tokengraft::tokenizing {

/// An id, and the bytes [begin, end) of the word that it stands for.
struct Token {
  std::int32_t id;
  std::uint32_t begin;
  std::uint32_t end;
};

/// Cuts a word into the vocabulary's tokens.
class Model {
 public:
  /// Keeps a reference to `vocab`, the index of `spec.vocab`.
  static std::unique_ptr<const Model> create(const TokenizerSpec& spec, const StringIndex& vocab);

  virtual ~Model() = default;

  /// Appends the tokens of `word`: valid UTF-8, not empty, and under 2 GiB.
  virtual void encode(std::string_view word, std::vector<Token>& out) const = 0;
};

std::unique_ptr<const Model> make_bpe(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab);
std::unique_ptr<const Model> make_unigram(const Component& settings, const TokenizerSpec& spec,
                                          const StringIndex& vocab);

/// The model's `unk_token`. Like `tokenizers`, we mind its absence from the vocabulary only when a text needs it.
class UnknownToken {
 public:
  UnknownToken(const Component& settings, const StringIndex& vocab);
  [[nodiscard]] std::int32_t id_for(std::string_view text) const;

 private:
  std::string text_;
  std::int32_t id_;
};

/// The tokens <0x00> to <0xFF>, where the model has `byte_fallback`.
class ByteTokens {
 public:
  ByteTokens(const Component& settings, const StringIndex& vocab);

  /// Appends a token for each byte of `text`, all with the given place; or nothing, if one is missing.
  bool append(std::string_view text, std::uint32_t begin, std::uint32_t end, std::vector<Token>& out) const;

 private:
  std::array<std::int32_t, 256> ids_{};
};

}  // namespace tokengraft::tokenizing
