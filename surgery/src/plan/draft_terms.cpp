#include "plan/draft_terms.h"

#include <tuple>

#include "tokengraft/core/trial.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/text_config.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {
namespace {

/// By the config, as transformers goes by that, and a large model's table is often quantised.
std::int64_t vocabulary_size(const Checkpoint& model) {
  const auto stated = text_setting(model.config(), "vocab_size");
  if (stated.is_number_integer() && stated > 0 && stated <= kMaxRows) return stated;
  if (!stated.is_null())
    fail(ErrorKind::damaged, "The config of ", in_quotes(model.name), " has no count of rows as its vocab_size.");
  auto whole = model;
  const auto open_weights = [&] { whole = Checkpoint::open(model.name, {.values = false}); };
  if (const auto refusal = model.tensors.empty() ? refusal_of(open_weights) : std::nullopt) {
    fail(ErrorKind::not_found, "A draft and its target need the same number of rows, and ", in_quotes(model.name),
         " has no config.json with a vocab_size. ", *refusal);
  }
  return whole.tensor(find_input_table(whole).name).shape()[0];
}

}  // namespace

void require_generator(const Checkpoint& model) {
  if (is_embedding_model(model))
    fail(ErrorKind::usage, in_quotes(model.name), " is an embedding model. A draft and its target must write text.");
}

DraftTerms DraftTerms::of(const Checkpoint& model) {
  require_generator(model);
  auto spec = load_tokenizer_spec(model);
  if (!spec || spec->vocab.empty())
    fail(ErrorKind::not_found, in_quotes(model.name), " has no tokenizer, so nothing says what its ids stand for.");
  DraftTerms terms{.rows = vocabulary_size(model), .spec = std::move(*spec)};
  std::erase_if(terms.spec.added_tokens, [&](const AddedToken& token) { return token.id >= terms.rows; });
  if (terms.spec.id_count() > terms.rows) {
    fail(ErrorKind::mismatch, in_quotes(model.name), " has ", terms.spec.id_count(), " ids, but only ", terms.rows,
         " rows. See 'tokengraft doctor'.");
  }
  const Tokenizer tokenizer(terms.spec);
  std::tie(terms.before, terms.after) = tokenizer.frame();
  terms.end_ids = boundary_ids(model, tokenizer).end_ids;
  std::erase_if(terms.end_ids, [&](std::int64_t id) { return id >= terms.rows; });
  return terms;
}

}  // namespace tokengraft
