#include "scores/correlation.h"

#include <array>

#include <ATen/ATen.h>

#include "data/sentence_examples.h"
#include "loop/stopwatch.h"
#include "scores/compared_vectors.h"
#include "scores/score_text.h"
#include "scores/whole_pairs.h"

namespace tokengraft {
namespace {

bool all_equal(const at::Tensor& values) { return (values == values[0]).all().item<bool>(); }

/// Equal values share the mean of their ranks.
at::Tensor mean_ranks(const at::Tensor& values) {
  const auto sorted = std::get<0>(values.sort());
  const auto below = at::searchsorted(sorted, values);
  return (below + at::searchsorted(sorted, values, /*out_int32=*/false, /*right=*/true)).to(at::kDouble) / 2;
}

/// Pearson's. Similarities that are all equal tell nothing, and get 0.
double correlation_of(const at::Tensor& similarities, const at::Tensor& scores) {
  return all_equal(similarities) ? 0 : at::corrcoef(at::stack({similarities, scores}))[0][1].item<double>();
}

}  // namespace

TaskScores score_correlation(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options,
                             const WarningHandler& on_skipped) {
  const at::NoGradGuard no_grad;
  const Stopwatch clock;
  ComparedVectors compared(model, options, TextRole::any);
  std::vector<at::Tensor> parts;
  auto blocks = compared.blocks([&](const at::Tensor& made) {
    const auto sides = made.unflatten(0, {-1, 2}).unbind(1);
    parts.push_back(compared.row_by_row(sides[0], sides[1]));
  });
  std::vector<double> given;
  WholePairs reader(data, /*scored=*/true);
  while (const auto pair = reader.next()) {
    given.push_back(*pair->score);
    blocks.add(std::array{pair->prompt, pair->text});
    if (options.on_progress) options.on_progress(reader.progress(), {});
  }
  blocks.flush();
  if (const auto warning = reader.skipped_warning()) on_skipped(*warning);
  const auto scores = at::tensor(given, at::kDouble);
  if (given.empty() || all_equal(scores)) refuse_equal_scores(data.source_name(0));
  const auto similarities = at::cat(parts).to(at::kDouble);
  const double spearman = correlation_of(mean_ranks(similarities), mean_ranks(scores));
  const double pearson = correlation_of(similarities, scores);
  return compared.with_notes(
      {{{"pairs", given.size()}, {"spearman", spearman}, {"pearson", pearson}, {"seconds", clock.seconds()}},
       concat("Over ", given.size(), " pairs, the similarities follow the scores with a Spearman correlation of ",
              as_figure(spearman), ", and a Pearson correlation of ", as_figure(pearson), ".\n")},
      blocks.truncated);
}

}  // namespace tokengraft
