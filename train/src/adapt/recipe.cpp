#include "adapt/recipe.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "run/teaching.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kBatchSize = 2;
constexpr std::int64_t kLinesInBatch = 8;

/// Adam moves each value by about the rate in a step. Models differ tenfold in the size of their weights, so rates are
/// these shares of the weights' spread.
constexpr double kLoraStep = 0.0037;
constexpr double kRowStep = 0.07;

/// A step of a head's row moves its logit by up to the rate times the L1 norm of a state. More than this is noise.
constexpr double kLogitStep = 4;

double median_spread(const Decoder& model) {
  std::vector<double> spreads;
  for (const auto* linear : model.linears()) {
    for (const auto& projection : linear->projections())
      spreads.push_back(spread_of(projection.weight.matrix().slice(0, 0, 256)));
  }
  std::ranges::sort(spreads);
  return spreads[spreads.size() / 2];
}

double head_rate(const Decoder& model, std::vector<std::int64_t> sample) {
  const at::NoGradGuard no_grad;
  sample.resize(std::clamp<std::int64_t>(std::ssize(sample), 1, model.config().context));
  const auto states = model.forward(PackedTokens::of(sample));
  const double reach = states.abs().sum(1).median().item<double>() * model.config().logit_scale;
  return rounded_rate(std::min(kRowStep * spread_of(model.head_table().weight.matrix()), kLogitStep / reach));
}

void choose_rates(TrainerOptions& trainer, const Decoder& model, const std::vector<std::int64_t>& sample) {
  if (!trainer.learning_rate) trainer.learning_rate = rounded_rate(kLoraStep * median_spread(model));
  if (trainer.row_learning_rate) return;
  const bool tied = model.config().tied_head;
  trainer.row_learning_rate =
      tied ? head_rate(model, sample) : rounded_rate(kRowStep * spread_of(model.input_table().table().weight.matrix()));
  if (!tied && !trainer.head_learning_rate) trainer.head_learning_rate = head_rate(model, sample);
}

}  // namespace

TrainOptions adapt_training() {
  TrainOptions options;
  options.new_rows = true;
  options.adapter.lora = Lora{.rank = 32};
  options.choose_dtype = true;
  options.trainer.decay = "linear";
  // A short run has few steps, in which the gradient changes much, so its averages must be short too.
  options.trainer.adamw = {.beta1 = 0.7, .beta2 = 0.95};
  return options;
}

TrainOptions with_first_recipe(TrainOptions options, std::int64_t context) {
  options.data.seq_len = options.data.seq_len.value_or(std::min<std::int64_t>(256, context));
  options.retain = options.retain.value_or(0);
  options.ngram_guide = options.ngram_guide.value_or(false);
  auto& trainer = options.trainer;
  trainer.learning_rate = trainer.learning_rate.value_or(1e-3);
  trainer.row_learning_rate = trainer.row_learning_rate.value_or(5e-3);
  trainer.adamw = {};
  return options;
}

TrainOptions with_recipe(TrainOptions options, const Checkpoint& extended, const std::string& sample) {
  const auto model = load_model(extended, {.dtype = options.load.dtype.is_automatic() ? options.load.dtype : at::kFloat,
                                           .device = options.load.device,
                                           .weights = options.load.weights});
  options.data.seq_len = options.data.seq_len.value_or(std::min<std::int64_t>(128, model->config().context));
  const bool has_llopa = options.adapter.llopa || options.specials || options.llopa.applied_to(std::nullopt);
  options.retain = options.retain.value_or(has_llopa ? 0 : kDefaultRetain);
  options.ngram_guide = options.ngram_guide.value_or(true);
  options.trainer.batch_size = options.trainer.batch_size.value_or(kBatchSize);
  choose_rates(options.trainer, *model, load_tokenizer(extended).encode(sample));
  return options;
}

TrainOptions with_embedding_recipe(const AdaptOptions& given, const Checkpoint& base) {
  auto options = given.training;
  if (given.prune || options.retained_share() > 0)
    fail(ErrorKind::unsupported,
         "`prune`, `retain` and `keep` do not apply to an embedding model: text without a new token keeps its vector. "
         "Run 'prune' on the result.");
  if (!given.lora_on_embedding_model) options.adapter.lora.reset();
  options.ngram_guide = false;
  options.data.use = DataUse::respelled;
  options.data.old_vocabulary = base;
  auto& trainer = options.trainer;
  trainer.batch_size = trainer.batch_size.value_or(kLinesInBatch);
  const auto model = load_model(base, {.head = false});
  if (!trainer.learning_rate) trainer.learning_rate = rounded_rate(kLoraStep * median_spread(*model));
  if (!trainer.row_learning_rate)
    trainer.row_learning_rate = rounded_rate(kRowStep * spread_of(model->input_table().table().weight.matrix()));
  return options;
}

}  // namespace tokengraft
