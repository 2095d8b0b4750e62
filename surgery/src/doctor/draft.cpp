#include <algorithm>

#include "tokengraft/io/text_config.h"

#include "doctor/checks.h"
#include "plan/draft_terms.h"
#include "plan/spelling.h"

// The rules of llama.cpp's common_speculative_are_compatible, and of transformers' assisted generation.

namespace tokengraft {
namespace {

constexpr std::int64_t kLlamaCppRowSlack = 128;
constexpr std::int64_t kLlamaCppFirstComparedId = 5;
constexpr const char* kTransplantRemedy =
    "Give it the target's vocabulary with 'tokengraft transplant MODEL --donor TARGET --draft'.";

void compare_rows(Examination& exam, const DraftTerms& draft, const DraftTerms& target, bool same_tokens) {
  if (draft.rows == target.rows) return;
  const bool is_close = std::abs(draft.rows - target.rows) <= kLlamaCppRowSlack;
  exam.add({"draft-rows", Severity::error,
            concat("The draft has ", draft.rows, " rows, and the target ", target.rows,
                   ". transformers needs the same number, and llama.cpp ", is_close ? "takes" : "refuses",
                   " the difference, as its limit is ", kLlamaCppRowSlack, "."),
            same_tokens ? concat("Run 'tokengraft resize MODEL --rows ", target.rows, "'.") : kTransplantRemedy});
}

std::string kind_of(const TokenizerSpec& spec) {
  const Spelling spelling(spec);
  return printable(spelling.model) + (spelling.byte_fallback ? " with byte fallback" : "");
}

/// Returns whether they are the same.
bool compare_tokens(Examination& exam, const DraftTerms& draft, const DraftTerms& target) {
  if (kind_of(draft.spec) != kind_of(target.spec)) {
    exam.add({"draft-tokenizer-kind", Severity::error,
              concat("The draft's tokenizer is ", kind_of(draft.spec), ", and the target's ", kind_of(target.spec),
                     ". llama.cpp needs the same kind."),
              kTransplantRemedy});
  }
  auto ours = draft.spec.tokens_by_id();
  auto theirs = target.spec.tokens_by_id();
  const auto shared = std::min(draft.rows, target.rows);
  const bool fit = std::max(std::ssize(ours), std::ssize(theirs)) <= shared;
  ours.resize(shared);
  theirs.resize(shared);
  std::vector<std::int64_t> ids;
  for (std::int64_t id = 0; id < shared; ++id) {
    if (ours[id] != theirs[id]) ids.push_back(id);
  }
  if (ids.empty()) return fit;
  const auto compared = std::ranges::lower_bound(ids, kLlamaCppFirstComparedId);
  const bool is_refused = compared != ids.end();
  const auto id = is_refused ? *compared : ids.front();
  const auto shown = [](const std::string& token) { return token.empty() ? "padding" : in_quotes(token); };
  exam.add({"draft-tokens", is_refused ? Severity::error : Severity::warning,
            concat("The two differ in ", count_of(ids.size(), "token"), ": id ", id, " is ", shown(ours[id]),
                   " in the draft, and ", shown(theirs[id]), " in the target. ",
                   is_refused ? "llama.cpp refuses that" : "llama.cpp does not compare such low ids",
                   ", and in transformers the draft misreads them."),
            kTransplantRemedy, ids});
  return false;
}

std::string listed_tokens(const DraftTerms& terms, const std::vector<std::int64_t>& ids) {
  const auto tokens = terms.spec.tokens_by_id();
  std::string text;
  for (const auto id : ids)
    text += concat(text.empty() ? "" : ", ", in_quotes(id < std::ssize(tokens) ? tokens[id] : ""), " (", id, ")");
  return text.empty() ? "nothing" : text;
}

void compare_boundaries(Examination& exam, const DraftTerms& draft, const DraftTerms& target) {
  for (const auto side : {&DraftTerms::before, &DraftTerms::after}) {
    const auto& ours = draft.*side;
    const auto& theirs = target.*side;
    // A GGUF file puts one token on a side, or none.
    if (ours == theirs || (ours.size() != 1 && theirs.size() != 1)) continue;
    exam.add({"draft-framing", Severity::error,
              concat(side == &DraftTerms::before ? "Before" : "After", " a text, the draft puts ",
                     listed_tokens(draft, ours), ", and the target ", listed_tokens(target, theirs),
                     ". llama.cpp needs the same."),
              kTransplantRemedy, ours});
  }
  if (std::ranges::is_permutation(draft.end_ids, target.end_ids)) return;
  exam.add({"draft-end-ids", Severity::warning,
            concat("The draft ends a text with ", listed_tokens(draft, draft.end_ids), ", and the target with ",
                   listed_tokens(target, target.end_ids), ". The target decides, but the draft may not foresee it."),
            kTransplantRemedy, draft.end_ids});
}

OrderedJson longest_context(const Checkpoint& model) {
  const auto config = model.config();
  const auto length = text_setting(config, "max_position_embeddings");
  return length.is_null() ? text_setting(config, "n_positions") : length;
}

void compare_contexts(Examination& exam, const Checkpoint& target) {
  const auto ours = longest_context(exam.model);
  const auto theirs = longest_context(target);
  if (!ours.is_number_integer() || !theirs.is_number_integer() || ours >= theirs) return;
  exam.add({"draft-context", Severity::warning,
            concat("The draft reads up to ", ours.dump(), " tokens, and the target ", theirs.dump(),
                   ". On a longer text the draft guesses badly, or fails."),
            concat("Keep a prompt and its reply within ", ours.dump(), " tokens.")});
}

}  // namespace

void check_draft(Examination& exam, const Checkpoint& target_model) {
  const auto target = DraftTerms::of(target_model);
  const auto draft = DraftTerms::of(exam.model);
  compare_rows(exam, draft, target, compare_tokens(exam, draft, target));
  compare_boundaries(exam, draft, target);
  compare_contexts(exam, target_model);
}

}  // namespace tokengraft
