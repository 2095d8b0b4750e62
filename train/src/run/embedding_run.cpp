#include "run/embedding_run.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/contrastive.h"

namespace tokengraft {
namespace {

/// Each pair's positive is a negative for the others, so a batch must not be small.
constexpr std::int64_t kDefaultPairs = 32;

/// A pipe cannot be read twice, so there the model decides.
bool holds_pairs(const DataFiles& data, const Checkpoint& base) {
  if (!data.paths.empty() && std::filesystem::is_other(data.paths.front()))
    return is_embedding_model(base) && !(stored_config(base).encoder && stored_config(base).has_head);
  const auto first = DocumentReader(data).next();
  return first && first->form == DocumentForm::pair;
}

}  // namespace

TrainOptions for_data(TrainOptions options, const Checkpoint& base, const DataFiles& data) {
  if (options.data.use == DataUse::language && holds_pairs(data, base)) options.data.use = DataUse::pairs;
  if (options.data.use == DataUse::language && !is_encoder_family(base.config())) return options;
  if (options.retained_share() > 0 || options.ngram_guide.value_or(false) || options.engram || options.specials ||
      options.llopa.lower_k) {
    fail(ErrorKind::unsupported,
         "`retain`, `keep`, `ngram_guide`, Engram and LLoPA are for predicting the next token. ",
         "An encoder, or any model on pairs, trains rows and LoRA.");
  }
  if (options.data.use == DataUse::language) return options;
  options.load.head = false;
  options.scores_new_tokens = false;
  return options;
}

TrainerOptions with_pair_batch(TrainerOptions options, const TrainingData& data, const std::optional<SavedRun>& saved) {
  if (data.use() != DataUse::pairs) return options;
  options.validate();
  if (saved && (!options.batch_size || saved->has_steps_of(options))) return options;
  options.batch_size = std::min(options.batch_size.value_or(kDefaultPairs), data.size());
  return options;
}

LossTerm pair_term(const Checkpoint& base, const Decoder& model, const TrainOptions& options) {
  const auto head_for = [&](TextRole role) {
    const SentenceTokenizer tokenizer(base, model.config().context, {.role = role});
    return read_sentence_head(base, &tokenizer);
  };
  if (options.data.use != DataUse::pairs) return vector_matching_term(head_for(TextRole::any), options.chunk_tokens);
  const auto queries = head_for(TextRole::query);
  const auto documents = head_for(TextRole::document);
  return queries.skipped == documents.skipped ? contrastive_term(queries, options.chunk_tokens)
                                              : contrastive_term(queries, documents, options.chunk_tokens);
}

}  // namespace tokengraft
