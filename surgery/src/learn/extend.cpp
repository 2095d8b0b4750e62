#include "tokengraft/surgery/extend.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "learn/extension.h"
#include "learn/gentle_entries.h"
#include "learn/sparing_entries.h"
#include "plan/growth.h"
#include "plan/spelling.h"
#include "plan/token_index.h"

namespace tokengraft {
namespace {

/// Why few tokens can be learned, and what to do about it.
std::string marks_advice(const Vocabulary& vocabulary) {
  return concat(
      "The tokenizer's pre-tokenizer cuts words at each combining mark, such as a vowel sign, and no token can cross a "
      "cut. For longer tokens, ",
      vocabulary.binding_class.empty() ? "pass `join_marks`, or " : "",
      "'tokengraft transplant' a tokenizer that keeps such words whole.");
}

/// Says so if there are fewer entries than were asked for, or shorter ones than the language has.
void report_shortfall(const Vocabulary& vocabulary, const Learned& learned, const ExtendOptions& options) {
  const auto count = std::ssize(learned.entries);
  const auto advice = learned.cut_at_marks && !options.join_marks ? marks_advice(vocabulary) : "";
  if (count == 0 && !advice.empty()) fail(ErrorKind::usage, "There is nothing to learn. ", advice);
  if (count == 0) {
    fail(ErrorKind::usage, "There is nothing to learn: no two tokens", options.scripts.empty() ? "" : " of that script",
         " stand together in a word of the corpus more than once.");
  }
  if (count < options.count && !advice.empty()) {
    warn(concat("Only ", count, " new tokens can be learned, not ", options.count, ". ", advice));
  } else if (count < options.count) {
    warn(concat("The corpus gives only ", count, " new tokens that occur more than once, not ", options.count, "."));
  } else if (!advice.empty()) {
    notify(advice);
  }
}

Extension learn_from(const Vocabulary& vocabulary, const Corpus& text, const ExtendOptions& options) {
  (void)editable_model(vocabulary.tokenizer, "extend");
  (void)make_initializer(vocabulary, options.init, {});  // Refuses a wrong one before the long work.
  Extension extension(vocabulary, text, passages_of(text), options);
  if (options.join_marks && !extension.joins_marks)
    notify("The tokenizer does not cut the corpus's words at combining marks, so `join_marks` changes nothing.");
  return extension;
}

VocabEdit plan_extension(const Vocabulary& vocabulary, Extension extension, const Corpus& corpus,
                         const ExtendOptions& options) {
  auto& update = extension.update;
  const Spelling spelling(update.spec);
  const auto count = extension.learned.entries.size();
  update.spec = extension.with_entries(count);
  VocabEdit::TokenIds added;
  std::vector<NewToken> tokens;
  for (const auto& entry : std::span(update.spec.vocab).last(count)) {
    added.emplace_back(entry.text, entry.id);
    tokens.push_back({entry.id, spelling.bytes_of(entry.text), TokenKind::entry});
  }
  auto edit = plan_new_tokens(vocabulary, std::move(update), std::move(added), options.multiple_of,
                              make_initializer(vocabulary, options.init, std::move(tokens)));
  edit.sources = corpus.files;
  if (options.init.donor) edit.sources.push_back(options.init.donor->path);

  return edit;
}

}  // namespace

VocabEdit extend(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options) {
  auto extension = learn_from(vocabulary, options.join_marks ? corpus.rereadable() : corpus, options);
  report_shortfall(vocabulary, extension.learned, options);
  return plan_extension(vocabulary, std::move(extension), corpus, options);
}

VocabEdit extend_gently(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options,
                        const std::optional<GentleLimits>& limits) {
  constexpr std::int64_t kCandidates = 4;  // For each piece that is wanted.
  const auto vocabulary = Vocabulary::of(base);
  const auto text = corpus.rereadable();
  auto asked = options;
  if (Spelling(editable_model(vocabulary.tokenizer, "extend")).model == "WordPiece" && asked.count > 0 &&
      asked.count <= kMaxRows)
    asked.count = std::min(kCandidates * asked.count, kMaxRows);
  auto extension = learn_from(vocabulary, text, asked);
  auto& entries = extension.learned.entries;
  entries = gentle_entries(std::move(entries), vocabulary.as_run(extension.update.spec), passages_of(text),
                           options.count, limits);
  asked.count = limits ? 1 : options.count;
  report_shortfall(vocabulary, extension.learned, asked);
  return plan_extension(vocabulary, std::move(extension), corpus, options);
}

VocabEdit extend_beside(const Checkpoint& base, const Corpus& corpus, const Corpus& spared,
                        const ExtendOptions& options, std::optional<std::int64_t> least_joins) {
  const auto vocabulary = Vocabulary::of(base);
  const auto text = corpus.rereadable();
  auto extension = learn_from(vocabulary, text, options);
  auto& entries = extension.learned.entries;
  // A join is no more frequent than the one that made its part, so no entry outlives its parts.
  if (least_joins)
    std::erase_if(entries, [&](const auto& entry) { return !entry.left.empty() && entry.saved < *least_joins; });
  auto asked = options;
  if (least_joins) asked.count = 1;
  report_shortfall(vocabulary, extension.learned, asked);
  drop_entries_of(passages_of(spared), passages_of(text), vocabulary, extension);
  if (entries.empty())
    fail(ErrorKind::usage, "There is nothing to learn: each token that the translations need, the sources use too.");
  return plan_extension(vocabulary, std::move(extension), corpus, options);
}

VocabEdit extend(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options) {
  return extend(Vocabulary::of(base), corpus, options);
}

std::vector<std::string> added_texts(const VocabEdit& edit) {
  std::vector<std::string> texts;
  if (edit.added.empty()) return texts;
  const TokenIndex index(edit.tokenizer.value().spec, kMaxRows);
  for (const auto& token : edit.added)
    texts.push_back(std::ranges::lower_bound(index.tokens(), token.second, {}, &NewToken::id)->text);
  return texts;
}

}  // namespace tokengraft
