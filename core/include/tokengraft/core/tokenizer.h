#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

struct EncodeOptions {
  bool add_special_tokens = true;  ///< Those that the tokenizer puts around a text, such as BOS.
};

struct DecodeOptions {
  bool skip_special_tokens = false;
};

/// The bytes [begin, end) of a text.
struct TextSpan {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const TextSpan&) const = default;
};

struct Encoding {
  std::vector<std::int64_t> ids;
  /// The input that each token came from, in whole characters, so the tokens that share a character overlap.
  /// Spaces are never trimmed. The special tokens around the text have {0, 0}.
  std::vector<TextSpan> spans;
};

/// Runs a tokenizer.json as `tokenizers` does, without truncation, padding or dropout.
/// Copies share their tables, and any number of threads may use one at once.
/// Every text must be UTF-8; otherwise the error gives the offset.
class Tokenizer {
 public:
  /// Refuses, by name, a component that it cannot run.
  explicit Tokenizer(const TokenizerSpec& spec);

  [[nodiscard]] std::vector<std::int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// An added token that starts at one of the offsets `literal`, which rise, is read as ordinary text.
  [[nodiscard]] Encoding encode_with_spans(std::string_view text, const EncodeOptions& options = {},
                                           std::span<const std::size_t> literal = {}) const;

  /// The special tokens that `encode` puts before a text, and those that it puts after.
  [[nodiscard]] std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>> frame() const;

  /// What the normalizer alone makes of a text.
  [[nodiscard]] std::string normalize(std::string_view text) const;

  /// `encode` for each text, on up to `threads` threads; 0 means one a core.
  [[nodiscard]] std::vector<std::vector<std::int64_t>> encode_batch(std::span<const std::string> texts,
                                                                    const EncodeOptions& options = {},
                                                                    int threads = 0) const;

  /// The words that the model sees, in the vocabulary's spelling ("Ġthe"). Added tokens are left out.
  [[nodiscard]] std::vector<std::string> pre_tokens(std::string_view text) const;

  /// The model alone, on one word in the vocabulary's spelling.
  [[nodiscard]] std::vector<std::int64_t> encode_pre_token(std::string_view word) const;

  /// Always UTF-8: stray bytes become U+FFFD. An id with no token, such as a padding row's, gives no text.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids, const DecodeOptions& options = {}) const;

  /// Tokens are in the vocabulary's spelling, added tokens in their own.
  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  /// The view is valid while any copy of this tokenizer lives.
  [[nodiscard]] std::optional<std::string_view> token_of(std::int64_t id) const;
  [[nodiscard]] bool is_special(std::int64_t id) const;

  /// The largest id, plus one.
  [[nodiscard]] std::int64_t id_count() const;

 private:
  struct Stages;
  std::shared_ptr<const Stages> stages_;
};

/// Decodes ids as they arrive, and never splits a character.
class StreamDecoder {
 public:
  /// `context` is what came before, such as the prompt. Its text is not given, but it decides a leading space.
  explicit StreamDecoder(Tokenizer tokenizer, const DecodeOptions& options = {},
                         std::span<const std::int64_t> context = {});

  /// The text that `id` completes, which may be empty.
  std::string push(std::int64_t id);

  /// Whatever is still held back.
  std::string finish();

 private:
  std::string release(const std::string& text);

  Tokenizer tokenizer_;
  DecodeOptions options_;
  std::vector<std::int64_t> window_;  ///< A few ids whose text was given, then those held back.
  std::size_t given_count_ = 0;
  std::string given_;  ///< The decoding of the window's first `given_count_` ids.
};

}  // namespace tokengraft
