#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

enum class Pooling : std::uint8_t {
  cls,  ///< The first token.
  max,
  mean,
  mean_sqrt,      ///< The sum, over the root of the count.
  weighted_mean,  ///< Token i counts i times.
  last,
};

/// By those names or by sentence-transformers', in any letter case.
Pooling parse_pooling(std::string_view name);

/// What makes one vector of a text's last hidden states.
struct SentenceHead {
  std::vector<Pooling> pooling = {Pooling::mean};  ///< Their results stand side by side.
  std::int64_t skipped = 0;                        ///< So many first tokens, a prompt's, are not pooled.
  std::vector<std::function<at::Tensor(const at::Tensor&)>> stages;
  std::optional<std::int64_t> dims;  ///< Keeps the first so many numbers.
  bool normalize = false;            ///< Last of all.

  /// [T, d] to [documents, d times the poolings], in at least f32.
  [[nodiscard]] at::Tensor pool(const at::Tensor& hidden, const std::vector<std::int64_t>& lengths) const;

  /// All that follows the pooling.
  [[nodiscard]] at::Tensor finish(at::Tensor vectors) const;
};

/// Each row at length 1. A zero row stays zero.
at::Tensor unit_rows(const at::Tensor& vectors);

inline constexpr std::int64_t kDefaultChunkTokens = 2048;

/// A vector for each document, differentiable in the adapter. More than `chunk_tokens` tokens run a chunk at a time,
/// and all but the last again in `backward()`, so that the memory is that of one chunk.
at::Tensor sentence_vectors(const std::shared_ptr<const Decoder>& model, const SentenceHead& head,
                            const PackedTokens& tokens, const PassOptions& pass = {},
                            std::int64_t chunk_tokens = kDefaultChunkTokens);

/// What a text is in a search.
enum class TextRole : std::uint8_t { any, query, document };

/// Each defaults to what the model's folder says.
struct EmbedOptions {
  std::optional<std::string> prompt;       ///< Goes before each text.
  std::optional<std::string> prompt_name;  ///< One of the folder's prompts.
  std::optional<Pooling> pooling;          ///< Else the mean for an encoder, and the last token for a decoder.
  std::optional<bool> normalize;
  std::optional<std::int64_t> dims;
  std::optional<std::int64_t> max_len;  ///< In tokens, with the prompt and the special ones.
  TextRole role = TextRole::any;        ///< Chooses the prompt, if the folder has one for either role.
};

}  // namespace tokengraft
