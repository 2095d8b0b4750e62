#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/train.h"

#include "run/new_token_scores.h"
#include "run/run_plan.h"

namespace tokengraft {
namespace {

/// The program and LibTorch, before any model.
constexpr std::int64_t kProcessBytes = std::int64_t{160} << 20;

/// A weight, its gradient and AdamW's two moments, in f32.
constexpr std::int64_t kBytesPerTrainedValue = 16;

/// The loss makes logits for this many positions at a time.
constexpr std::int64_t kLogitRows = 256;

std::string marked_text(const ShownExample& example, const std::optional<Tokenizer>& tokenizer) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer) decoder.emplace(*tokenizer);
  std::string text;
  bool open = false;
  for (std::size_t i = 0; i < example.ids.size(); ++i) {
    if (!decoder && i > 0 && (open == example.scored[i] || !open)) text += ' ';
    if (open != example.scored[i]) text += (open = example.scored[i]) ? "⟦" : decoder ? "⟧" : "⟧ ";
    text += decoder ? decoder->push(example.ids[i]) : std::to_string(example.ids[i]);
  }
  return text + (decoder ? decoder->finish() : "") + (open ? "⟧" : "");
}

std::int64_t median_of(const std::map<std::int64_t, std::int64_t>& lengths, std::int64_t examples) {
  auto left = (examples + 1) / 2;
  return std::ranges::find_if(lengths, [&](const auto& item) { return (left -= item.second) <= 0; })->first;
}

/// What the backward pass keeps of a token in one layer: the residual stream, and its linear layers' outputs.
std::int64_t kept_values(const Decoder& model, std::int64_t layer) {
  auto values = 2 * model.config().hidden_size;
  for (const auto* linear : model.linears(layer)) values += linear->outputs();
  if (const auto* experts = std::get_if<ExpertsConfig>(&model.config().layers[layer].feed_forward))
    values += experts->chosen * (2 * experts->intermediate_size + model.config().hidden_size);
  return values;
}

std::int64_t peak_bytes(const RunPlan& plan, const TrainingPreview& preview, std::int64_t chunk_tokens) {
  const auto& model = plan.model->config();
  auto bytes = kProcessBytes + kBytesPerTrainedValue * preview.trained_values;
  for (const auto& weight : plan.model->parameters()) bytes += static_cast<std::int64_t>(weight.nbytes());
  const auto usual = std::min(plan.data.seq_len(), preview.data.tokens);
  const auto tokens = plan.data.has_pairs()
                          ? std::min(chunk_tokens, plan.trainer.pass_sequences() * preview.longest)
                          : (plan.trainer.pass_sequences() - 1) * usual + std::max(usual, preview.longest);
  std::int64_t all_layers = 0;
  std::int64_t widest = 0;
  for (std::int64_t layer = 0; layer < model.layer_count(); ++layer) {
    all_layers += kept_values(*plan.model, layer);
    widest = std::max(widest, kept_values(*plan.model, layer));
  }
  const auto per_token =
      plan.trainer.checkpoint_activations ? model.layer_count() * model.hidden_size + 2 * widest : all_layers + widest;

  const auto value_bytes = static_cast<std::int64_t>(at::elementSize(plan.model->dtype()));
  return bytes + tokens * per_token * value_bytes +
         std::min(tokens, model.has_head ? kLogitRows : 0) * model.vocab_size * std::int64_t{sizeof(float)};
}

}  // namespace

TrainingPreview preview_training(const Checkpoint& base, const DataFiles& data, const TrainOptions& given) {
  given.validate();
  const auto [fitted, options] = starting_point(base, data, given);
  const auto plan = plan_run(fitted, data, {}, options, std::nullopt);
  plan.data.require_fit(*plan.model);
  const auto tokenizer = find_tokenizer(fitted);
  const auto& lengths = plan.data.lengths();
  TrainingPreview preview{.data = plan.data.counts(),
                          .shortest = lengths.begin()->first,
                          .median = median_of(lengths, plan.data.counts().examples),
                          .longest = lengths.rbegin()->first,
                          .steps = plan.trainer.minutes
                                       ? 0
                                       : plan.trainer.run_steps(std::llround(static_cast<double>(plan.data.size()) /
                                                                             (1 - options.retained_share())))};
  for (const auto& example : plan.data.first_examples())
    preview.examples.emplace_back(example.place, marked_text(example, tokenizer));
  for (const auto id : recorded_new_ids(fitted))
    preview.new_tokens.emplace_back(name_of(id, tokenizer), plan.data.occurrences(id));
  if (plan.adapter) {
    for (const auto& parameter : plan.adapter->parameters()) preview.trained_values += parameter.numel();
  }
  preview.peak_bytes = peak_bytes(plan, preview, options.chunk_tokens);
  return preview;
}

}  // namespace tokengraft
