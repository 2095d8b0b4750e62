#include "tokengraft/train/contrastive.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

LossTerm term_of_pairs(const char* name, decltype(LossTerm::sum_of_batch) sum) {
  const auto count = [name](const Batch& batch) {
    if (batch.pairs < 1 || 2 * batch.pairs > std::ssize(batch.tokens.lengths))
      fail(ErrorKind::usage, "The loss term ", in_quotes(name), " needs a batch of pairs.");
    return static_cast<double>(batch.pairs);
  };
  return {.name = name, .count = count, .sum_of_batch = std::move(sum)};
}

}  // namespace

at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale) {
  if (anchors.dim() != 2 || candidates.dim() != 2 || anchors.size(1) != candidates.size(1) ||
      anchors.size(0) > candidates.size(0))
    fail(ErrorKind::mismatch, "Anchors ", anchors.sizes(), " need as many candidates of their width, or more, not ",
         candidates.sizes(), ".");
  return -(unit_rows(anchors).mm(unit_rows(candidates).t()) * scale).log_softmax(1).diagonal().mean();
}

LossTerm contrastive_term(const SentenceHead& head, std::int64_t chunk_tokens) {
  return term_of_pairs("contrastive", [=](const auto& model, const Batch& batch, const PassOptions& pass) {
    const auto vectors = sentence_vectors(model, head, batch.tokens, pass, chunk_tokens);
    return contrastive_loss(vectors.slice(0, 0, batch.pairs), vectors.slice(0, batch.pairs)) * batch.pairs;
  });
}

LossTerm vector_matching_term(const SentenceHead& head, std::int64_t chunk_tokens) {
  return term_of_pairs("vector_matching", [=](const auto& model, const Batch& batch, const PassOptions& pass) {
    const auto vectors = sentence_vectors(model, head, batch.tokens.document(0, batch.pairs), pass, chunk_tokens);
    const auto targets = [&] {
      const at::NoGradGuard no_grad;
      return sentence_vectors(model, head, batch.tokens.document(batch.pairs, batch.pairs), {.adapter = none},
                              chunk_tokens);
    }();
    return ((vectors - targets).square().sum(1) / targets.square().sum(1).clamp_min(1e-12)).sum() / 2;
  });
}

}  // namespace tokengraft
