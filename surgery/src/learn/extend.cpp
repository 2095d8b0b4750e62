#include "tokengraft/surgery/extend.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "learn/learn_entries.h"
#include "plan/growth.h"
#include "plan/spelling.h"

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

constexpr const char* kCutAtMarks =
    "The tokenizer's pre-tokenizer cuts words at each combining mark, such as a vowel sign, and no token can cross a "
    "cut. For longer tokens, 'tokengraft transplant' a tokenizer that keeps such words whole.";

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

VocabEdit extend(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options) {
  TokenizerUpdate update{editable_model(vocabulary.tokenizer, "extend")};
  auto& spec = update.spec;
  if (options.count < 1) fail(ErrorKind::usage, "`count` must be at least 1, not ", options.count, ".");
  if (options.count > kMaxRows) fail(ErrorKind::limit, "`count` is over the limit of ", kMaxRows, " rows.");
  (void)make_initializer(vocabulary, options.init, {});  // Refuses a wrong one before the long work.
  pin_added_tokens(spec);

  const auto [learned, longest_run, cut_at_marks] = learn_entries(vocabulary.as_run(spec), corpus, options);
  if (learned.empty() && cut_at_marks) fail(ErrorKind::usage, "There is nothing to learn. ", kCutAtMarks);
  if (learned.empty()) {
    fail(ErrorKind::usage, "There is nothing to learn: no two tokens", options.scripts.empty() ? "" : " of that script",
         " stand together in a word of the corpus more than once.");
  }
  if (std::ssize(learned) < options.count && cut_at_marks) {
    warn(concat("Only ", learned.size(), " new tokens can be learned, not ", options.count, ". ", kCutAtMarks));
  } else if (std::ssize(learned) < options.count) {
    warn(concat("The corpus gives only ", learned.size(), " new tokens that occur more than once, not ", options.count,
                "."));
  } else if (cut_at_marks) {
    notify(kCutAtMarks);
  }
  admit_long_runs(vocabulary, longest_run, update);

  const Spelling spelling(spec);
  VocabEdit::TokenIds added;
  std::vector<NewToken> tokens;
  auto id = spec.id_count();
  for (const auto& entry : learned) {
    spec.vocab.push_back({entry.text, id});
    if (spelling.model == "BPE" && !entry.left.empty()) spec.merges.emplace_back(entry.left, entry.right);
    added.emplace_back(entry.text, id);
    tokens.push_back({id++, spelling.bytes_of(entry.text), TokenKind::entry});
  }
  if (spelling.model == "Unigram") score_entries(spec, learned.size());

  auto edit = plan_new_tokens(vocabulary, std::move(update), std::move(added), options.multiple_of,
                              make_initializer(vocabulary, options.init, std::move(tokens)));

  edit.sources = corpus.files;
  if (options.init.donor) edit.sources.push_back(options.init.donor->path);

  return edit;
}

VocabEdit extend(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options) {
  return extend(Vocabulary::of(base), corpus, options);
}

}  // namespace tokengraft
