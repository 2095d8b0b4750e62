#include "tokengraft/train/contrastive.h"

#include <cmath>
#include <map>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "data/fingerprint.h"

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

std::vector<std::uint64_t> texts_of(const Batch& batch) {
  if (batch.texts.size() == batch.tokens.lengths.size()) return batch.texts;
  if (!batch.texts.empty()) fail(ErrorKind::usage, "A batch's `texts` needs a number for each document, or none.");
  const auto ids = batch.tokens.ids.contiguous();
  std::span rest(ids.const_data_ptr<std::int64_t>(), ids.numel());
  std::vector<std::uint64_t> texts;
  for (const auto length : batch.tokens.lengths) {
    texts.push_back(Fingerprint().add(std::as_bytes(rest.first(length))).value);
    rest = rest.subspan(length);
  }
  return texts;
}

/// Bool [anchors, candidates]: those that are known to match the anchor, other than its own positive.
at::Tensor false_negatives(const Batch& batch) {
  const auto texts = texts_of(batch);
  const auto candidates = std::span(texts).subspan(batch.pairs);
  std::map<std::uint64_t, std::set<std::uint64_t>> matches;
  for (std::int64_t i = 0; i < batch.pairs; ++i) matches[texts[i]].insert({texts[i], candidates[i]});
  const auto found = at::empty({batch.pairs, std::ssize(candidates)}, at::kBool);
  auto entries = found.accessor<bool, 2>();
  for (std::int64_t i = 0; i < batch.pairs; ++i) {
    const auto& own = matches[texts[i]];
    for (std::int64_t j = 0; j < std::ssize(candidates); ++j) entries[i][j] = j != i && own.contains(candidates[j]);
  }
  return found;
}

at::Tensor cosines_between(const at::Tensor& anchors, const at::Tensor& candidates) {
  return unit_rows(anchors).mm(unit_rows(candidates).t());
}

at::Tensor summed_choice_loss(const at::Tensor& anchors, const at::Tensor& candidates, const Batch& batch) {
  const auto scores = cosines_between(anchors, candidates) * kContrastiveScale;
  return -scores.masked_fill(false_negatives(batch).to(scores.device()), -HUGE_VAL).log_softmax(1).diagonal().mean() *
         batch.pairs;
}

}  // namespace

at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale) {
  if (anchors.dim() != 2 || candidates.dim() != 2 || anchors.size(1) != candidates.size(1) ||
      anchors.size(0) > candidates.size(0))
    fail(ErrorKind::mismatch, "Anchors ", anchors.sizes(), " need as many candidates of their width, or more, not ",
         candidates.sizes(), ".");
  return -(cosines_between(anchors, candidates) * scale).log_softmax(1).diagonal().mean();
}

LossTerm contrastive_term(const SentenceHead& head, std::int64_t chunk_tokens) {
  return term_of_pairs("contrastive", [=](const auto& model, const Batch& batch, const PassOptions& pass) {
    const auto vectors = sentence_vectors(model, head, batch.tokens, pass, chunk_tokens);
    return summed_choice_loss(vectors.slice(0, 0, batch.pairs), vectors.slice(0, batch.pairs), batch);
  });
}

LossTerm contrastive_term(const SentenceHead& anchor_head, const SentenceHead& candidate_head,
                          std::int64_t chunk_tokens) {
  return term_of_pairs("contrastive", [=](const auto& model, const Batch& batch, PassOptions pass) {
    const auto& tokens = batch.tokens;
    const auto anchors = sentence_vectors(model, anchor_head, tokens.document(0, batch.pairs), pass, chunk_tokens);
    if (pass.dropout_seed) pass.dropout_seed = Fingerprint().add(*pass.dropout_seed).value;
    const auto candidates = tokens.document(batch.pairs, std::ssize(tokens.lengths) - batch.pairs);
    return summed_choice_loss(anchors, sentence_vectors(model, candidate_head, candidates, pass, chunk_tokens), batch);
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
