#include "run/score_history.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "loop/plan.h"

namespace tokengraft {
namespace {

constexpr const char* kHeldOutKey = "eval_data";

/// A tensor of this name and a score's has a row for each time that it was taken: the step, and the value.
constexpr std::string_view kScorePrefix = "eval.";

}  // namespace

ScoreHistory::ScoreHistory(const Safetensors& state) {
  if (!state.metadata.contains(kHeldOutKey)) return;
  data_ = state.metadata.at(kHeldOutKey);
  std::map<std::int64_t, std::map<std::string, double>> by_step;
  for (const auto& [name, stored] : state.tensors) {
    if (!name.starts_with(kScorePrefix)) continue;
    if (stored.dtype() != DType::F64 || stored.shape().size() != 2 || stored.shape()[1] != 2)
      fail(ErrorKind::damaged, kStateName, " has no steps and scores in ", in_quotes(name), ".");
    const auto loaded = stored.load();
    const auto rows = loaded.accessor<double, 2>();
    for (std::int64_t i = 0; i < rows.size(0); ++i)
      by_step[std::llround(rows[i][0])][name.substr(kScorePrefix.size())] = rows[i][1];
  }
  for (auto& [step, scores] : by_step) {
    const auto loss = scores.extract("loss");
    if (!loss) fail(ErrorKind::damaged, kStateName, " has no held-out loss for step ", step, ".");
    add({step, loss.mapped(), std::move(scores)});
  }
}

void ScoreHistory::store(Safetensors& state) const {
  if (all_.empty()) return;
  state.metadata[kHeldOutKey] = data_;
  std::map<std::string, std::vector<double>> rows;
  for (const auto& scored : all_) {
    auto scores = scored.scores;
    scores["loss"] = scored.loss;
    for (const auto& [name, value] : scores)
      rows[name].insert(rows[name].end(), {static_cast<double>(scored.step), value});
  }
  for (const auto& [name, values] : rows)
    state.tensors[concat(kScorePrefix, name)] = LazyTensor(at::tensor(values, at::kDouble).view({-1, 2}));
}

bool ScoreHistory::add(StepScores scored) {
  const bool is_best = scored.step > 0 && scored.loss < (best_ ? best()->loss : HUGE_VAL);
  if (is_best) best_ = all_.size();
  without_gain_ = scored.step == 0 || scored.loss < lowest_ ? 0 : without_gain_ + 1;
  lowest_ = std::fmin(lowest_, scored.loss);
  all_.push_back(std::move(scored));
  return is_best;
}

const StepScores* ScoreHistory::at(std::int64_t step) const {
  const auto found = std::ranges::lower_bound(all_, step, {}, &StepScores::step);
  return found != all_.end() && found->step == step ? &*found : nullptr;
}

}  // namespace tokengraft
