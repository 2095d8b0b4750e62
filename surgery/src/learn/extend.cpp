#include "tokengraft/surgery/extend.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "learn/extension.h"
#include "learn/gentle_entries.h"
#include "learn/join_marks.h"
#include "plan/growth.h"
#include "plan/spelling.h"
#include "plan/token_index.h"

namespace tokengraft {
namespace {

/// Scores the last `count` entries of a Unigram model a little above the best other cut of their text. So each is
/// reachable, and the old entries keep their order of preference.
void score_entries(TokenizerSpec& spec, std::size_t count) {
  constexpr double kMargin = 1;
  const auto lowest = lowest_score(spec);
  std::unordered_map<std::string_view, double> scores;
  std::vector<VocabEntry*> unscored;
  for (auto& entry : std::span(spec.vocab).first(spec.vocab.size() - count)) scores[entry.text] = entry.score;
  for (auto& entry : std::span(spec.vocab).last(count)) unscored.push_back(&entry);
  std::ranges::stable_sort(unscored, {}, [](const VocabEntry* entry) { return entry->text.size(); });
  for (auto* entry : unscored) {
    const std::string_view text = entry->text;
    std::vector<double> best(text.size() + 1, -HUGE_VAL);
    best[0] = 0;
    for (std::size_t end = 1; end <= text.size(); ++end) {
      for (std::size_t begin = 0; begin < end; ++begin) {
        if (const auto found = scores.find(text.substr(begin, end - begin)); found != scores.end())
          best[end] = std::max(best[end], best[begin] + found->second);
      }
    }
    scores[text] = entry->score = std::isinf(best.back()) ? lowest : best.back() + kMargin;
  }
}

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

/// WordPiece takes a word past its limit for one unknown token, and a script without spaces has such words. The limit
/// stays finite, as `tokenizers` takes cubic time in a word's length.
void admit_long_runs(const Vocabulary& vocabulary, std::int64_t longest_run, TokenizerUpdate& update) {
  constexpr std::int64_t kRoomyLimit = 1000;
  auto& pipeline = update.spec.pipeline;
  const auto limit = pipeline["model"].value("max_input_chars_per_word", OrderedJson(100));
  if (longest_run == 0 || limit >= std::max(longest_run, kRoomyLimit)) return;
  if (!vocabulary.binding_class.empty()) {
    if (limit >= longest_run) return;
    fail(ErrorKind::unsupported, "The corpus has runs of up to ", longest_run, " characters without a space, and ",
         printable(vocabulary.binding_class), " takes any of over ", limit.dump(),
         " for one unknown token. Put spaces between the corpus's words.");
  }
  if (vocabulary.class_stages.contains("normalizer")) pipeline["normalizer"] = vocabulary.class_stages["normalizer"];
  pipeline["model"]["max_input_chars_per_word"] = std::max(kRoomyLimit, longest_run + longest_run / 2);
  update.pipeline_changed = true;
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

void pin_added_tokens(TokenizerSpec& spec) {
  const auto score = lowest_score(spec);
  std::vector<VocabEntry> pinned;
  const auto entries = entry_ids(spec);
  for (const auto& token : spec.added_tokens) {
    if (!entries.contains(token.content)) pinned.push_back({token.content, token.id, score});
  }
  spec.vocab.insert(spec.vocab.end(), pinned.begin(), pinned.end());
  std::ranges::stable_sort(spec.vocab, {}, &VocabEntry::id);
}

Extension::Extension(const Vocabulary& vocabulary, const Corpus& corpus, const Passages& passages,
                     const ExtendOptions& options)
    : update{editable_model(vocabulary.tokenizer, "extend")} {
  if (options.count < 1) fail(ErrorKind::usage, "`count` must be at least 1, not ", options.count, ".");
  if (options.count > kMaxRows) fail(ErrorKind::limit, "`count` is over the limit of ", kMaxRows, " rows.");
  pin_added_tokens(update.spec);
  joins_marks = options.join_marks && join_marks(update, vocabulary, corpus, options.scripts);
  learned = learn_entries(vocabulary.as_run(update.spec), passages, options);
  admit_long_runs(vocabulary, learned.longest_run, update);
}

TokenizerSpec Extension::with_entries(std::size_t count) const {
  auto spec = update.spec;
  const auto model = Spelling(spec).model;
  auto id = spec.id_count();
  for (const auto& entry : std::span(learned.entries).first(count)) {
    spec.vocab.push_back({entry.text, id++});
    if (model == "BPE" && !entry.left.empty()) spec.merges.emplace_back(entry.left, entry.right);
  }
  if (model == "Unigram") score_entries(spec, count);
  return spec;
}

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
