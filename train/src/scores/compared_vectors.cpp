#include "scores/compared_vectors.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/error.h"

namespace tokengraft {

ComparedVectors::ComparedVectors(const OpenModel& model, const EvaluateOptions& options, TextRole role)
    : model_(model),
      options_(options),
      similarity_(similarity_of(model.checkpoint, options.quantize.precision)),
      embedder_(embedder_for(role)),
      quantizer_(embedder_, options.quantize) {}

/// The one that a sentence-transformers folder names, or else the cosine.
ComparedVectors::Similarity ComparedVectors::similarity_of(const Checkpoint& checkpoint, VectorPrecision precision) {
  // The product of signs falls by 2 with each bit that differs, and is exact, so equal Hamming distances tie.
  if (precision == VectorPrecision::binary) return Similarity::dot;
  const auto named = checkpoint.config("config_sentence_transformers.json")["similarity_fn_name"];
  if (named.is_null() || named == "cosine") return Similarity::cosine;
  if (named == "dot") return Similarity::dot;
  if (named == "euclidean") return Similarity::euclidean;
  if (named == "manhattan") return Similarity::manhattan;
  fail(ErrorKind::unsupported, "config_sentence_transformers.json has the similarity_fn_name ", named.dump(),
       ". We know cosine, dot, euclidean and manhattan.");
}

Embedder ComparedVectors::embedder_for(TextRole role) const {
  auto embed = options_.embed;
  embed.role = role;
  if (options_.seq_len) embed.max_len = options_.seq_len;
  return model_.model ? Embedder(model_, embed, options_.adapter) : Embedder(model_.checkpoint, embed);
}

BlockEmbedder ComparedVectors::blocks(const std::function<void(const at::Tensor&)>& use, std::optional<TextRole> role) {
  return {role ? embedder_for(*role) : embedder_, [this, use](const at::Tensor& made) {
            vectors_ += made.size(0);
            clipped_ += quantizer_.clipped(made);
            const bool is_binary = quantizer_.precision() == VectorPrecision::binary;
            use(is_binary ? (made > 0).to(at::kFloat) * 2 - 1 : quantizer_.quantized(made).to(at::kFloat));
          }};
}

at::Tensor ComparedVectors::each_with_each(const at::Tensor& a, const at::Tensor& b) const {
  if (similarity_ == Similarity::cosine) return detail::matmul(unit_rows(a), unit_rows(b).t());
  if (similarity_ == Similarity::dot) return detail::matmul(a, b.t());
  return -at::cdist(a, b, similarity_ == Similarity::euclidean ? 2 : 1);
}

at::Tensor ComparedVectors::row_by_row(const at::Tensor& a, const at::Tensor& b) const {
  if (similarity_ == Similarity::cosine) return (unit_rows(a) * unit_rows(b)).sum(1);
  if (similarity_ == Similarity::dot) return (a * b).sum(1);
  return -(a - b).norm(similarity_ == Similarity::euclidean ? 2 : 1, {1});
}

TaskScores ComparedVectors::with_notes(TaskScores scores, std::int64_t truncated) const {
  if (const auto warning = quantizer_.clipping_warning(clipped_, vectors_)) warn(*warning);
  if (quantizer_.precision() != VectorPrecision::f32 || options_.embed.dims) {
    const auto bytes = quantizer_.quantized(at::zeros({1, embedder_.dims()}, at::kFloat)).nbytes();
    scores.values["vector_bytes"] = bytes;
    scores.summary += concat("A vector of ", embedder_.dims(), " numbers takes ", bytes, " bytes.\n");
  }
  if (truncated > 0) scores.summary += concat(truncated, " texts were cut to the length limit.\n");
  return scores;
}

}  // namespace tokengraft
