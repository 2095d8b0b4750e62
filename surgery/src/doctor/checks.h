#pragma once

#include "doctor/examination.h"

// Each adds its findings to the examination, and says nothing of a part that the model lacks.

namespace tokengraft {

void check_added_ids(Examination& exam);
void check_pipeline_ids(Examination& exam);
void check_side_files(Examination& exam);
void check_marks(Examination& exam);
void check_shared_ids(Examination& exam);
void check_weight_copies(Examination& exam);

void check_table_sizes(Examination& exam);
void check_ids_have_rows(Examination& exam);
void check_tie(Examination& exam);

void check_special_ids(Examination& exam);
void check_end_token(Examination& exam);

void check_reachable(Examination& exam);
void check_round_trip(Examination& exam);
void check_chat_markers(Examination& exam);

void check_rows(Examination& exam);
void check_swamping(Examination& exam);
void check_other_weights(Examination& exam);

/// Throws if either model lacks what is compared.
void check_draft(Examination& exam, const Checkpoint& target_model);

/// The quick checks, less those that a saved copy would pass. `known`, if given, is the model's tokenizer.
std::vector<Finding> quick_findings(const Checkpoint& model, const TableHints& hints, const TokenizerSpec* known);

/// Stores `spec` as the model's tokenizer, which brings the files around it into line.
std::function<void(Checkpoint&)> rewrite_tokenizer(TokenizerSpec spec, bool pipeline_changed = false);

/// The tensors of known names that have a slice for each row of the input table, which is first.
std::vector<Table> known_tables(const Examination& exam);

}  // namespace tokengraft
