#include "scores/held_out.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "loop/collectives.h"
#include "objectives/predictions.h"

namespace tokengraft {

double HeldOutPass::mean_of(const LossTerm& term) const {
  BatchSource source = data;
  source.batch = [this, batch = source.batch](std::span<const std::int64_t> items) {
    if (on_progress) on_progress(static_cast<double>(items.front()) / static_cast<double>(data.size()));
    return batch(items);
  };
  return trainer.validate(source, term);
}

Json HeldOutPass::prediction_scores(c10d::ProcessGroup* group, at::Device device) const {
  std::vector<double> hits_and_tokens(2);
  auto term = cross_entropy_term();
  term.sum = [&](const Pass& pass) {
    const auto own = predictions_of(pass);
    hits_and_tokens[0] += static_cast<double>(own.hits);
    hits_and_tokens[1] += static_cast<double>(own.tokens);
    return at::scalar_tensor(own.nats, at::kDouble);
  };
  const double loss = mean_of(term);
  const auto sums = Collectives{group, device}.sums(hits_and_tokens);
  return {{"loss", loss}, {"token_accuracy", sums[0] / sums[1]}};
}

bool can_be_read_again(const DataFiles& data) {
  return std::ranges::none_of(data.paths, [](const auto& path) { return std::filesystem::is_other(path); });
}

}  // namespace tokengraft
