#include <algorithm>
#include <map>

#include <ATen/ATen.h>

#include "tokengraft/io/boundary_ids.h"

#include "run/set_up.h"

namespace tokengraft {
namespace {

using Scores = std::map<std::int64_t, NewTokenScore>;

/// No sequence is run for the sake of a token that has been due this often, which leaves the sample to rarer ones.
constexpr std::int64_t kEnoughPlaces = 50;
constexpr std::int64_t kLeastSequences = 8;
constexpr std::int64_t kTrainedForOneScored = 5;
constexpr std::int64_t kChunkPlaces = 128;

/// Returns whether the batch was worth running.
bool add_to(Scores& scores, const Adapter& adapter, const Batch& batch) {
  const auto labels = batch.labels.accessor<std::int64_t, 1>();
  std::vector<std::int64_t> places;
  for (std::int64_t place = 0; place < labels.size(0); ++place) {
    if (scores.contains(labels[place])) places.push_back(place);
  }
  if (std::ranges::all_of(places, [&](auto place) { return scores[labels[place]].due >= kEnoughPlaces; })) return false;

  const auto& model = *adapter.model();
  const PassOptions pass{adapter.hooks()};
  const auto hidden = model.forward(batch.tokens, pass).index_select(0, at::tensor(places).to(model.device()));

  std::vector<at::Tensor> parts;
  for (const auto& chunk : hidden.split(kChunkPlaces)) parts.push_back(model.logits(chunk, pass).argmax(1));
  const auto choices = at::cat(parts).cpu();
  for (std::size_t i = 0; i < places.size(); ++i) {
    auto& score = scores[labels[places[i]]];
    ++score.due;
    score.predicted += choices.const_data_ptr<std::int64_t>()[i] == score.id ? 1 : 0;
  }
  return true;
}

}  // namespace

std::string name_of(std::int64_t id, const std::optional<Tokenizer>& tokenizer) {
  const auto token = tokenizer ? tokenizer->token_of(id) : std::nullopt;
  return token ? std::string(*token) : std::to_string(id);
}

std::vector<NewTokenScore> score_new_tokens(const TrainingRun& run, std::int64_t steps) {
  if (run.new_ids.empty() || run.data.size() == 0) return {};
  const auto tokenizer = find_tokenizer(run.base);
  Scores scores;
  for (const auto id : run.new_ids) scores[id] = {id, name_of(id, tokenizer)};

  const at::NoGradGuard no_grad;
  auto left = std::max(kLeastSequences, steps * run.options.trainer.pass_sequences() / kTrainedForOneScored);
  for (std::int64_t sequence = 0; sequence < run.data.size() && left > 0; ++sequence) {
    if (add_to(scores, *run.adapter, run.data.batch(std::span(&sequence, 1)))) --left;
  }
  std::vector<NewTokenScore> listed;
  for (auto& item : scores) listed.push_back(std::move(item.second));
  return listed;
}

}  // namespace tokengraft
