#pragma once

#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/train/embedder.h"

namespace tokengraft {

template <class Text>
void require_all_utf8(std::span<const Text> texts) {
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (!is_utf8(texts[i])) require_utf8(texts[i], concat("Text ", i + 1));
  }
}

inline void require_finite_vectors(const at::Tensor& vectors) {
  if (!vectors.isfinite().all().item<bool>())
    fail(ErrorKind::damaged, "The model's vectors are not finite. 'tokengraft doctor MODEL' looks for the cause.");
}

/// Embeds texts a block at a time.
struct BlockEmbedder {
  /// A block ends at either.
  static constexpr std::size_t kTexts = 1024;
  static constexpr std::size_t kBytes = std::size_t{128} << 10;

  Embedder embedder;
  std::function<void(const at::Tensor& vectors)> use;
  std::vector<std::string> texts;
  std::size_t bytes = 0;
  std::int64_t truncated = 0;

  void add(const std::string& text) { add(std::span(&text, 1)); }

  /// These come in one block.
  void add(std::span<const std::string> together) {
    for (const auto& text : together) bytes += texts.emplace_back(text).size();
    if (texts.size() >= kTexts || bytes >= kBytes) flush();
  }

  void flush() {
    if (texts.empty()) return;
    const auto made = embedder.embed(std::exchange(texts, {}));
    require_finite_vectors(made.vectors);
    bytes = 0;
    truncated += made.truncated;
    use(made.vectors);
  }
};

}  // namespace tokengraft
