#pragma once

#include "tokengraft/train/evaluate.h"

#include "embed/block_embedder.h"

namespace tokengraft {

/// The vectors that a score on pairs is made from, and how alike they are: as an index would find, if it held what
/// `embed` writes with the same options.
class ComparedVectors {
 public:
  /// Texts to calibrate on are embedded in `role`.
  ComparedVectors(const OpenModel& model, const EvaluateOptions& options, TextRole role);

  /// `use` gets F32 vectors to compare: those of int8 as whole numbers, and bits as -1 and 1. Without a role, it is the
  /// constructor's.
  [[nodiscard]] BlockEmbedder blocks(const std::function<void(const at::Tensor&)>& use,
                                     std::optional<TextRole> role = std::nullopt);

  /// [rows of a, rows of b]
  [[nodiscard]] at::Tensor each_with_each(const at::Tensor& a, const at::Tensor& b) const;
  /// [rows]
  [[nodiscard]] at::Tensor row_by_row(const at::Tensor& a, const at::Tensor& b) const;

  /// Adds what was cut and the size of a vector, and warns of what was clipped.
  [[nodiscard]] TaskScores with_notes(TaskScores scores, std::int64_t truncated) const;

 private:
  enum class Similarity : std::uint8_t { cosine, dot, euclidean, manhattan };

  static Similarity similarity_of(const Checkpoint& checkpoint, VectorPrecision precision);
  [[nodiscard]] Embedder embedder_for(TextRole role) const;

  const OpenModel& model_;
  const EvaluateOptions& options_;
  Similarity similarity_;
  Embedder embedder_;
  VectorQuantizer quantizer_;
  std::int64_t vectors_ = 0;
  std::int64_t clipped_ = 0;
};

}  // namespace tokengraft
