#include "embed/static_fit.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/surgery/statistics.h"

namespace tokengraft {
namespace {

// Sizes are in the mean length of a token's own vector.

constexpr double kRidge = 0.3;
constexpr double kWhitening = 1.0 / 6;
constexpr int kRounds = 4;
constexpr int kIterations = 5;

/// A text of only common tokens has a short sum, and would outweigh the others.
constexpr double kShortestSum = 0.3;

/// A sparse matrix X, with each text's count of each token.
class TokenCounts {
 public:
  TokenCounts(const TokenLists& texts, std::int64_t ids) {
    const auto tokens = PackedTokens::pack(texts);
    ids_ = tokens.ids;
    lengths_ = at::tensor(tokens.lengths, at::kLong);
    uses_ = at::bincount(ids_, {}, ids);
    texts_by_id_ = at::repeat_interleave(lengths_).index_select(0, ids_.argsort(/*stable=*/true, 0));
  }

  /// X rows: [texts, width].
  [[nodiscard]] at::Tensor times(const at::Tensor& rows) const { return sum_rows(rows, ids_, lengths_); }

  /// X' diag(weights) vectors: [ids, width].
  [[nodiscard]] at::Tensor transposed_times(const at::Tensor& vectors, const at::Tensor& weights) const {
    return sum_rows(vectors, texts_by_id_, uses_, weights.index_select(0, texts_by_id_));
  }

 private:
  at::Tensor ids_;
  at::Tensor lengths_;
  at::Tensor uses_;
  at::Tensor texts_by_id_;
};

double inner_product(const at::Tensor& a, const at::Tensor& b) { return a.flatten().dot(b.flatten()).item<double>(); }

/// Moves `rows` towards the least of sum_i |(X rows)_i / n_i - targets_i / c|^2 + kRidge |rows - start|^2, by conjugate
/// gradients. n_i is the present length of text i's sum, and c the present mean cosine, so lengths neither count nor
/// shrink.
void fit_round(at::Tensor& rows, const at::Tensor& start, const TokenCounts& counts, const at::Tensor& targets) {
  auto sums = counts.times(rows);
  const auto scales = sums.norm(2, {1}).clamp_min_(kShortestSum).reciprocal_();
  sums.mul_(scales.unsqueeze(1));
  const double cosine = std::max(0.25, inner_product(sums, targets) / static_cast<double>(targets.size(0)));
  auto residual = counts.transposed_times(sums.neg_().add_(targets, 1 / cosine), scales).add_(start - rows, kRidge);
  sums.reset();

  const auto weights = scales.square();
  const auto diagonal = counts.transposed_times(at::ones({weights.size(0), 1}), weights).add_(kRidge);
  auto direction = residual / diagonal;
  double size = inner_product(residual, direction);
  for (int i = 0; i < kIterations && size > 1e-12; ++i) {
    check_interrupt();
    auto image = counts.transposed_times(counts.times(direction), weights).add_(direction, kRidge);
    const double step = size / inner_product(direction, image);
    rows.add_(direction, step);
    at::div_out(image, residual.sub_(image, step), diagonal);
    const double before = std::exchange(size, inner_product(residual, image));
    direction = image.add_(direction, size / before);
  }
}

/// The lines and the probes each lose their own mean, which would otherwise tell them apart. A few borrow the other's.
void centre_each_kind(const at::Tensor& vectors, std::int64_t lines) {
  constexpr std::int64_t kBorrowed = 50;
  const auto borrowed = vectors.mean(0) * kBorrowed;
  for (const auto& kind : {vectors.slice(0, 0, lines), vectors.slice(0, lines)})
    kind.sub_((kind.sum(0) + borrowed) / (kind.size(0) + kBorrowed));
}

}  // namespace

at::Tensor principal_axes(const at::Tensor& covariance, std::int64_t dims, double whitening) {
  const auto [variances, all] = at::linalg_eigh(covariance);
  const auto directions = all.flip(1).narrow(1, 0, dims);
  const auto signs = directions.gather(0, directions.abs().argmax(0, /*keepdim=*/true)).sign();
  // A direction with almost no variance holds only noise, and is not raised much.
  const auto floored = (variances + variances.mean() / 20).flip(0).narrow(0, 0, dims).clamp_min(1e-30);
  return (directions * signs * (floored / floored[0]).pow(-whitening)).to(at::kFloat);
}

at::Tensor rarity_weights(std::int64_t ids) {
  const auto frequencies = at::arange(2, ids + 2, at::kDouble).reciprocal();
  return (kZipfSmoothing / (kZipfSmoothing + frequencies / frequencies.sum())).to(at::kFloat).unsqueeze(1);
}

FittedRows fit_rows(const FittingTexts& texts, at::Tensor text_vectors, const at::Tensor& token_vectors,
                    std::int64_t dims) {
  ProgressBar bar("fitting");
  const auto ids = token_vectors.size(0);
  text_vectors.div_(text_vectors.norm(2, {1}, /*keepdim=*/true).clamp_min_(1e-12));
  centre_each_kind(text_vectors, std::ssize(texts.lines));
  const auto tokens = token_vectors - token_vectors.mean(0);
  // The tokens' own vectors count as a few texts, so that a small sample leaves no direction to chance.
  const auto share = static_cast<double>(dims) / static_cast<double>(dims + text_vectors.size(0));
  const auto axes =
      principal_axes(fit_moments(RowSource::of(text_vectors))
                         .covariance.lerp(fit_moments(RowSource::of(unit_rows(tokens))).covariance, share),
                     dims, kWhitening);
  const auto targets = unit_rows(std::exchange(text_vectors, {}).mm(axes));
  auto start = tokens.mm(axes);
  start.mul_(rarity_weights(ids) / start.norm(2, {1}).mean().clamp_min(1e-12));

  const auto held = texts.held_out;
  TokenLists learned(texts.lines.begin() + held, texts.lines.end());
  learned.insert(learned.end(), texts.probes.begin(), texts.probes.end());
  const TokenCounts counts(learned, ids);
  FittedRows fitted{start.clone(), {.lines = std::ssize(texts.lines), .probes = std::ssize(texts.probes)}};
  for (int round = 0; round < kRounds; ++round) {
    bar.update(static_cast<double>(round) / kRounds);
    fit_round(fitted.rows, start, counts, targets.slice(0, held));
  }
  if (held > 0) {
    const TokenCounts held_out({texts.lines.begin(), texts.lines.begin() + held}, ids);
    const auto cosine = [&](const at::Tensor& rows) {
      return inner_product(unit_rows(held_out.times(rows)), targets.slice(0, 0, held)) / static_cast<double>(held);
    };
    fitted.report.cosine_before = cosine(start);
    fitted.report.cosine_after = cosine(fitted.rows);
  }
  // Values of about 1, as in a table that sentence-transformers starts, so that the rates which suit that suit this.
  fitted.rows.mul_(std::sqrt(dims));
  return fitted;
}

}  // namespace tokengraft
