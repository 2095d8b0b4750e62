#include "adapt/recipe.h"

#include "tokengraft/surgery/tables.h"

#include "run/teaching.h"

namespace tokengraft {
namespace {

struct Recipe {
  std::int64_t seq_len = 128;
  double learning_rate = 7e-4;
  std::optional<double> row_rate;  ///< By default kRowStep of a table's spread.
  /// A short run has few steps, in which the gradient changes much, so its averages must be short too.
  AdamWOptions adamw{.beta1 = 0.7, .beta2 = 0.95};
  double retain = kDefaultRetain;
  bool ngram_guide = true;
};

constexpr double kRowStep = 0.07;
constexpr std::int64_t kBatchSize = 2;

}  // namespace

TrainOptions with_recipe(TrainOptions options, const Checkpoint& extended, bool from_first_release) {
  const auto recipe = from_first_release ? Recipe{.seq_len = 256,
                                                  .learning_rate = 1e-3,
                                                  .row_rate = 5e-3,
                                                  .adamw = {},
                                                  .retain = 0,
                                                  .ngram_guide = false}
                                         : Recipe();
  auto& trainer = options.trainer;
  options.data.seq_len = options.data.seq_len.value_or(std::min(recipe.seq_len, stored_config(extended).context));
  options.retain = options.retain.value_or(
      options.adapter.llopa || options.specials || options.llopa.applied_to(std::nullopt) ? 0 : recipe.retain);
  options.ngram_guide = options.ngram_guide.value_or(recipe.ngram_guide);
  trainer.batch_size = trainer.batch_size.value_or(kBatchSize);
  trainer.learning_rate = trainer.learning_rate.value_or(recipe.learning_rate);
  if (trainer.adamw.beta1 == AdamWOptions().beta1 && trainer.adamw.beta2 == AdamWOptions().beta2) {
    trainer.adamw.beta1 = recipe.adamw.beta1;
    trainer.adamw.beta2 = recipe.adamw.beta2;
  }
  if (!trainer.row_learning_rate) trainer.row_learning_rate = recipe.row_rate;
  if (trainer.row_learning_rate) return options;
  const auto tables = find_tables(extended);
  trainer.row_learning_rate = rate_by_spread(extended.tensor(tables.input().name).map(), kRowStep);
  if (const auto* head = tables.find(TableRole::head); head != nullptr && !trainer.head_learning_rate)
    trainer.head_learning_rate = rate_by_spread(extended.tensor(head->name).map(), kRowStep);
  return options;
}

}  // namespace tokengraft
