#include "tokengraft/surgery/extend.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"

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

  const auto learned = learn_entries(vocabulary.as_run(spec), corpus, options);
  if (learned.empty()) {
    fail(ErrorKind::usage, "There is nothing to learn: no two tokens", options.scripts.empty() ? "" : " of that script",
         " stand together in a word of the corpus more than once.");
  }
  if (std::ssize(learned) < options.count)
    warn(concat("The corpus gives only ", learned.size(), " new tokens that occur more than once, not ", options.count,
                "."));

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
