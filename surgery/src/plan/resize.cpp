#include "tokengraft/surgery/resize.h"

#include <algorithm>
#include <numeric>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "plan/growth.h"

namespace tokengraft {

std::int64_t padded_rows(std::int64_t rows, std::int64_t multiple_of) {
  if (rows < 1) fail(ErrorKind::usage, "A table needs at least 1 row, not ", rows, ".");
  if (multiple_of < 1) fail(ErrorKind::usage, "`multiple_of` must be at least 1, not ", multiple_of, ".");
  if (std::max(rows, multiple_of) <= kMaxRows) rows = (rows + multiple_of - 1) / multiple_of * multiple_of;
  if (std::max(rows, multiple_of) > kMaxRows)
    fail(ErrorKind::limit, std::max(rows, multiple_of), " rows are over the limit of ", kMaxRows, ".");
  return rows;
}

VocabEdit plan_growth(const Vocabulary& vocabulary, std::int64_t rows, std::int64_t multiple_of,
                      std::shared_ptr<const RowInitializer> initializer) {
  if (vocabulary.token_rows() < 1) fail(ErrorKind::usage, "The vocabulary to edit is empty.");
  rows = padded_rows(rows, multiple_of);
  const auto ids = vocabulary.tokenizer ? vocabulary.tokenizer->id_count() : 0;
  if (rows < ids)
    fail(ErrorKind::mismatch, "The tokenizer has ids up to ", ids - 1, ", so the table needs at least ", ids,
         " rows, not ", rows, ".");

  VocabEdit edit{.old_rows = vocabulary.rows,
                 .old_token_rows = vocabulary.token_rows(),
                 .kept = std::vector(rows, VocabEdit::kFresh),
                 .initializer = std::move(initializer),
                 .hints = vocabulary.hints,
                 .planned_for = vocabulary.tokenizer_files};
  std::iota(edit.kept.begin(), edit.kept.begin() + std::min(rows, vocabulary.rows), 0);
  for (auto id = vocabulary.rows; id < ids; ++id) edit.untrained.push_back(id);
  if (ids > vocabulary.rows)
    notify(concat("The tokenizer had ", ids - vocabulary.rows, " ids past the table's end. They get rows."));
  return edit;
}

VocabEdit resize(const Vocabulary& vocabulary, const ResizeOptions& options) {
  const auto needed = std::max(vocabulary.rows, vocabulary.tokenizer ? vocabulary.tokenizer->id_count() : 0);
  const auto rows = options.rows.value_or(needed);
  auto edit = plan_growth(vocabulary, rows, options.multiple_of, make_initializer(vocabulary, options.init));
  for (auto id = needed; id < rows; ++id) edit.untrained.push_back(id);
  return edit;
}

VocabEdit resize(const Checkpoint& base, const ResizeOptions& options) { return resize(Vocabulary::of(base), options); }

}  // namespace tokengraft
