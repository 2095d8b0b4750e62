#pragma once

#include "tokengraft/io/sentence_pipeline.h"

namespace tokengraft {

/// The most tokens of a text that model2vec reads, unless its config says.
inline constexpr std::int64_t kStaticMaxLength = 512;

/// A static model, as model2vec or sentence-transformers runs the one that it wrote.
class StaticTable {
 public:
  StaticTable(const Checkpoint& checkpoint, const EmbedOptions& options);

  [[nodiscard]] SentenceTokenizer::Result encode(std::span<const std::string> texts) const;

  /// F32 [documents, width].
  [[nodiscard]] at::Tensor means(const std::vector<SentenceTokenizer::Ids>& documents) const;

  [[nodiscard]] std::int64_t width() const { return rows_.size(1); }

 private:
  StaticTable(const Checkpoint& checkpoint, const TokenizerSpec& spec, const EmbedOptions& options);

  Tokenizer tokenizer_;
  std::string prompt_;
  at::Tensor rows_;
  std::optional<std::int64_t> unknown_;
  bool drops_unknown_ = false;
  std::size_t max_tokens_ = SIZE_MAX;
  std::size_t max_characters_ = SIZE_MAX;  ///< A text is first cut to these.
};

}  // namespace tokengraft
