#pragma once

#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/stored_static_rows.h"
#include "tokengraft/train/embedder.h"

namespace tokengraft {

/// Gives texts the means of a table's rows. It holds them in int8 if they are stored so, and else in f32: a small
/// table as a copy that is aligned for the CPU.
class StaticEmbedder {
 public:
  explicit StaticEmbedder(const StoredStaticRows& rows);

  [[nodiscard]] std::int64_t width() const { return width_; }

  /// `dims` are those that `head` gives.
  [[nodiscard]] Embeddings embed(std::span<const std::string_view> texts, const SentenceTokenizer& tokenizer,
                                 const SentenceHead& head, std::int64_t dims) const;

 private:
  /// Fills `vectors` from row `first` on.
  void write(std::span<const SentenceTokenizer::Ids> documents, const SentenceHead& head, const at::Tensor& vectors,
             std::int64_t first) const;

  std::int64_t width_;
  at::Tensor padded_;
  at::Tensor scales_;  ///< Only in int8.
};

}  // namespace tokengraft
