#pragma once

#include <cstdint>
#include <functional>

#include "tokengraft/io/documents.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/surgery/row_init.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

struct DistillOptions {
  std::int64_t snippets = 1000;           ///< The most in all. They are shared, as one may hold many new tokens.
  std::int64_t snippets_per_token = 100;  ///< No snippet is taken for a token that has this many.
  std::int64_t snippet_tokens = 50;
  double learning_rate = 0.01;  ///< As a share of the root mean square of the new rows' values.
  std::uint64_t seed = 0;
  LoadOptions load;
  std::function<void(double fraction)> on_progress;
  bool dry_run = false;  ///< `plan_edit` trains nothing.
};

/// `edit` with better input rows for the tokens that it adds. Starting from those that it would give, they are trained
/// on snippets of `corpus` so that the last hidden states match those that `base` has with the old tokens. A row that
/// is the head's too also learns to predict its token. `base` must be a model that `load_model` runs.
VocabEdit distill(VocabEdit edit, const Checkpoint& base, const Corpus& corpus, const DistillOptions& options = {});

using EditPlanner = std::function<VocabEdit(const InitOptions& init, const Corpus& corpus)>;

/// `plan(init, corpus)`, for any method of `init`. "distill" plans with "pieces", and distils that with `init`'s seed.
VocabEdit plan_edit(const Checkpoint& base, const Corpus& corpus, InitOptions init, const EditPlanner& plan,
                    DistillOptions options = {});

}  // namespace tokengraft
