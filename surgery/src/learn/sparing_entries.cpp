#include "learn/sparing_entries.h"

#include <algorithm>
#include <unordered_set>

#include "tokengraft/surgery/extend_gently.h"

#include "learn/word_counts.h"

namespace tokengraft {
namespace {

/// By entry. A use of a merge is one of its parts too.
std::vector<std::int64_t> entry_uses(const WordCounts& words, const Tokenizer& tokenizer, const Extension& extension,
                                     bool has_merges) {
  const auto& entries = extension.learned.entries;
  const auto first = extension.update.spec.id_count();
  std::vector<std::int64_t> uses(entries.size());
  const auto add = [&](std::int64_t id, std::int64_t times) {
    if (id >= first) uses[id - first] += times;
  };
  for (const auto& [word, times] : words) {
    for (const auto id : tokenizer.encode_pre_token(word)) add(id, times);
  }
  for (auto i = has_merges ? entries.size() : 0; i-- > 0;) {
    for (const auto* part : {&entries[i].left, &entries[i].right}) add(tokenizer.id_of(*part).value_or(-1), uses[i]);
  }
  return uses;
}

}  // namespace

void drop_entries_of(const Passages& spared, const Passages& corpus, const Vocabulary& vocabulary,
                     Extension& extension) {
  const auto spec = vocabulary.as_run(extension.update.spec);
  const Spelling spelling(spec);
  const Tokenizer before(spec);
  const auto theirs = count_words(spared, before, spelling);
  const auto ours = count_words(corpus, before, spelling);
  const bool has_merges = spelling.model == "BPE";
  auto& entries = extension.learned.entries;
  // A word that loses one entry may take another.
  for (std::size_t count = 0; count != entries.size();) {
    count = entries.size();
    const Tokenizer tokenizer(vocabulary.as_run(extension.with_entries(count)));
    const auto their_uses = entry_uses(theirs, tokenizer, extension, has_merges);
    const auto our_uses = entry_uses(ours, tokenizer, extension, has_merges);
    std::unordered_set<std::string> dropped;
    for (std::size_t i = 0; i < count; ++i) {
      const auto& entry = entries[i];
      const bool lacks_part = has_merges && (dropped.contains(entry.left) || dropped.contains(entry.right));
      if (lacks_part || !is_stray(their_uses[i], our_uses[i])) dropped.insert(entry.text);
    }
    std::erase_if(entries, [&](const LearnedEntry& entry) { return dropped.contains(entry.text); });
  }
}

}  // namespace tokengraft
