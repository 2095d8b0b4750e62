#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/documents.h"
#include "tokengraft/surgery/row_init.h"
#include "tokengraft/train/distill.h"
#include "tokengraft/train/edit_cost.h"

#include "data_flags.h"
#include "model_flags.h"
#include "output_flags.h"
#include "table_flags.h"

namespace tokengraft::cli {

/// What every command that edits a vocabulary accepts, and how it ends.
struct EditFlags {
  OutputFlags output;
  InitOptions init;
  TableFlags tables;
  bool link = false;
  bool dry_run = false;
  std::string donor;
  std::string device = "cpu";
  std::optional<std::int64_t> snippets;
  DataFlags corpus_data;
  Corpus corpus;  ///< Set by `open`.
  bool measures_cost = false;
  std::optional<std::string> eval_data;
  std::optional<Corpus> held_out;  ///< That text. Set by `open`.
  /// The new tokens are reported as the text that they stand for, and a dry run needs no output. Set it first.
  bool previews_tokens = false;

  /// For an edit that makes no rows.
  void declare_output(Flags& flags);
  /// Those, and how rows without text start.
  void declare(Flags& flags);
  /// Those, and what new tokens can start from. A command that needs --donor or --corpus declares it first.
  void declare_for_tokens(Flags& flags);

  /// For an edit that says what it does to an embedding model's vectors.
  void declare_cost(Flags& flags);

  /// Opens the model and any donor. Refuses an output that cannot be written before any long work.
  [[nodiscard]] Checkpoint open(const ModelFlags& model);

  /// Applies to `base` the edit that `plan` gives, and finishes.
  [[nodiscard]] Result carry_out(const Checkpoint& base, const EditPlanner& plan) const;

  /// Of `edit`, which `plan` gave. Nothing unless `base` is an embedding model, and there is text to judge by.
  [[nodiscard]] std::optional<VectorAgreement> cost_of(const Checkpoint& base, const VocabEdit& edit,
                                                       const EditPlanner& plan) const;

  /// Saves `edited`, unless this is a dry run, and reports `edit`.
  [[nodiscard]] Result finish(const VocabEdit& edit, const Checkpoint& edited,
                              const std::optional<VectorAgreement>& cost = {}) const;
};

}  // namespace tokengraft::cli
