#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/load_beside.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/train.h"

#include "loop/data_mix.h"
#include "loop/plan.h"
#include "run/activation_bytes.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

/// The program and LibTorch, before any model.
constexpr std::int64_t kProcessBytes = std::int64_t{160} << 20;

/// A weight, its gradient and AdamW's two moments, in f32.
constexpr std::int64_t kBytesPerTrainedValue = 16;

/// The loss makes logits for this many positions at a time.
constexpr std::int64_t kLogitRows = 256;

std::string marked_text(ExampleStore::Tokens example, const std::optional<Tokenizer>& tokenizer, bool has_labels) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer) decoder.emplace(*tokenizer);
  std::string text;
  bool open = false;
  for (std::size_t i = 0; i < example.size(); ++i) {
    const std::int64_t id = example[i].id;
    const bool scored = has_labels && i > 0 && is_scored(example[i]);
    if (!decoder && i > 0 && (open == scored || !open)) text += ' ';
    if (open != scored) text += (open = scored) ? "⟦" : decoder ? "⟧" : "⟧ ";
    text += decoder ? decoder->push(id) : std::to_string(id);
  }
  return text + (decoder ? decoder->finish() : "") + (open ? "⟧" : "");
}

std::int64_t median_of(const std::map<std::int64_t, std::int64_t>& lengths, std::int64_t examples) {
  auto left = (examples + 1) / 2;
  return std::ranges::find_if(lengths, [&](const auto& item) { return (left -= item.second) <= 0; })->first;
}

std::int64_t peak_bytes(const TrainingRun& run, std::int64_t trained_values, std::int64_t tokens) {
  const auto& model = run.model->config();
  auto bytes = kProcessBytes + kBytesPerTrainedValue * trained_values;
  if (run.options.eval_data) bytes += trained_values * std::int64_t{sizeof(float)};  // The best step's weights.
  for (const auto& weight : run.model->parameters()) bytes += static_cast<std::int64_t>(weight.nbytes());
  if (const auto& teacher = run.options.teacher) {
    const auto shared = common_matrices(*teacher, run.base);
    for (const auto& [name, tensor] : teacher->tensors)
      bytes += shared.contains(name) ? 0 : static_cast<std::int64_t>(tensor.bytes().size());
  }
  if (model.layers.empty()) {
    // A static model's pass holds a gradient of its table, and three numbers for each pair with each other.
    const auto pairs = run.options.trainer.pass_sequences();
    bytes += (model.vocab_size * model.hidden_size + 3 * pairs * pairs) * std::int64_t{sizeof(float)};
  }
  return bytes + tokens * activation_bytes(run) +
         std::min(tokens, model.has_head ? kLogitRows : 0) * model.vocab_size * std::int64_t{sizeof(float)};
}

TrainingPreview preview_of(const RunStart& start, const DataFiles& data, const std::filesystem::path& folder) {
  const bool resumes = start.options.resume;
  if (resumes && folder.empty()) fail(ErrorKind::usage, "`resume` needs the folder of the run, as `output`.");
  if (resumes) start.require_something_to_train();
  const auto saved = resumes ? RunFolder(folder, {}).saved_run() : std::nullopt;
  const auto task = pick_task(start.open.checkpoint, data, start.options);
  const auto run = set_up(*task, start, data, folder, saved);
  if (const auto& held_out = run.options.eval_data)
    (void)task->read(*held_out, run.base, run.model->config(), reading_of(run.options));
  const auto& trainer = run.options.trainer;
  const auto tokenizer = find_tokenizer(run.base);
  const auto& store = run.data.store();
  TrainingPreview preview{
      .plan = plan_of(*run.model, run.adapter.get(), DataMix(objectives_of(*task, run), trainer.seed), trainer),
      .data = store.counts,
      .shortest = store.lengths.begin()->first,
      .median = median_of(store.lengths, store.counts.examples),
      .longest = store.lengths.rbegin()->first};
  if (saved) preview.steps_done = resumable(saved->state, *run.adapter, preview.plan).tensors.at("losses").numel();
  const auto& sides = store.layout.sides;
  for (const auto& [place, example] : store.shown) {
    for (auto [rest, side] = std::pair(std::span(example), std::size_t{0}); !rest.empty(); ++side) {
      const auto ends_side = [&](StoredToken token) { return !sides.empty() && token.part != 0; };
      const auto size = std::ranges::find_if(rest.first(rest.size() - 1), ends_side) - rest.begin() + 1;
      preview.examples.emplace_back(sides.empty() ? place : place + ", " + sides[std::min(side, sides.size() - 1)],
                                    marked_text(rest.first(size), tokenizer, store.layout.has_labels));
      rest = rest.subspan(size);
    }
  }
  for (const auto id : store.examples.empty() ? std::vector<std::int64_t>() : recorded_new_ids(run.base))
    preview.new_tokens.emplace_back(name_of(id, tokenizer), run.data.occurrences(id));
  if (run.adapter) {
    for (const auto& parameter : run.adapter->parameters()) preview.trained_values += parameter.numel();
  }
  preview.peak_bytes = peak_bytes(run, preview.trained_values, task->pass_size(run).tokens);
  return preview;
}

}  // namespace

TrainingPreview preview_training(const Checkpoint& base, const DataFiles& data, const TrainOptions& options,
                                 const std::filesystem::path& folder) {
  return preview_of(RunStart::of(base, options), data, folder);
}

TrainingPreview preview_training(const OpenModel& model, const DataFiles& data, const TrainOptions& options,
                                 const std::filesystem::path& folder) {
  return preview_of(RunStart::of(model, options), data, folder);
}

}  // namespace tokengraft
