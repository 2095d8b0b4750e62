#include "learn/extension.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "tokengraft/core/error.h"

#include "learn/join_marks.h"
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

}  // namespace tokengraft
