#include "learn/learn_entries.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/core/utf8.h"

#include "learn/pair_counts.h"
#include "learn/word_counts.h"
#include "plan/scripts.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kLeastCount = 2;
constexpr std::size_t kLongestEntryBytes = 96;
constexpr std::int64_t kUsualWordLimit = 100;  ///< WordPiece takes a word of more characters for unknown.

/// Which words to learn from, and which entries may come of them.
class Filter {
 public:
  Filter(const Spelling& spelling, const std::vector<std::string>& scripts) : spelling_(spelling) {
    // A tokenizer with a space mark splits nowhere else, so SentencePiece's own rule applies: a token is letters or
    // signs, and digits stay apart.
    if (!spelling.space.empty())
      of_one_kind_ = text_pattern(R"(\A *(?:[\p{L}\p{M}\u200C\u200D]+|[^\p{L}\p{M}\p{N}\s]+)\z)");
    if (scripts.empty()) return;
    const auto properties = script_properties(scripts);
    has_script_ = text_pattern("[" + properties + "]");
    has_other_letter_ = text_pattern("(?![" + properties + "])\\p{L}");
  }

  [[nodiscard]] bool admits_word(const std::string& word) const {
    if (!has_script_) return true;
    const auto bytes = spelling_.bytes_of(word);
    return is_utf8(bytes) && has_script_(bytes) && !has_other_letter_(bytes);
  }

  [[nodiscard]] bool admits_character(const std::string& entry) const {
    return admits_bytes(spelling_.bytes_of(entry));
  }

  [[nodiscard]] bool admits_merge(const std::string& left, const std::string& right) const {
    const auto bytes = spelling_.bytes_of(spelling_.join(left, right));
    if (bytes.size() > kLongestEntryBytes) return false;
    // Part of a character joins only the rest of that character, so that tokens come to be whole ones.
    if (!is_utf8(bytes)) return (spelling_.bytes_of(right).front() & 0xC0) == 0x80;
    return admits_bytes(bytes) && (!of_one_kind_ || of_one_kind_(bytes));
  }

 private:
  [[nodiscard]] bool admits_bytes(const std::string& bytes) const {
    return !has_script_ || !is_utf8(bytes) || has_script_(bytes);
  }

  const Spelling& spelling_;
  TextPattern of_one_kind_;
  TextPattern has_script_;
  TextPattern has_other_letter_;
};

/// Finds the scripts whose words run on without a space, and which WordPiece does not cut into characters.
TextPattern unspaced_script() { return text_pattern(R"([\p{sc:Thai}\p{sc:Lao}\p{sc:Khmer}\p{sc:Myanmar}])"); }

Learned survey_words(const WordCounts& words, const Spelling& spelling) {
  const auto is_unspaced = unspaced_script();
  const auto starts_with_mark = text_pattern(R"(\A\p{M})");
  Learned survey;
  std::int64_t total = 0;
  std::int64_t cut = 0;
  for (const auto& [word, count] : words) {
    total += count;
    const auto bytes = spelling.bytes_of(word);
    if (!is_utf8(bytes)) continue;
    if (starts_with_mark(bytes)) cut += count;
    if (spelling.model != "WordPiece") continue;
    const auto length = std::ssize(spelling.characters_of(word));
    const bool is_long_and_foreign = length > kUsualWordLimit && length < std::ssize(word);
    if (is_long_and_foreign || is_unspaced(bytes)) survey.longest_run = std::max(survey.longest_run, length);
  }
  survey.cut_at_marks = cut > total / 10;
  return survey;
}

struct MissingCharacter {
  std::string text;
  std::int64_t gain = 0;  ///< No less than the count of any pair that holds it, so it comes before them.
};

/// The characters of `words` that are no entry, best last.
std::vector<MissingCharacter> missing_characters(const WordCounts& words, const TokenizerSpec& spec,
                                                 const Spelling& spelling) {
  const auto known = entry_ids(spec);
  std::map<std::string, std::int64_t> counts;
  const auto is_unspaced = unspaced_script();
  for (const auto& [word, count] : words) {
    const auto characters = spelling.characters_of(word);
    // To WordPiece, one missing character makes a whole run unknown, and any character may start a run.
    const bool is_run = spelling.model == "WordPiece" && is_unspaced(word);
    for (const auto& character : characters) {
      if (!known.contains(character)) counts[character] += count * (is_run ? std::ssize(characters) : 1);
      if (!is_run || !character.starts_with(spelling.prefix)) continue;
      if (const auto first = character.substr(spelling.prefix.size()); !known.contains(first)) counts[first] += count;
    }
  }
  std::vector<MissingCharacter> missing;
  for (const auto& [text, count] : counts) {
    const auto saved = spelling.byte_fallback ? std::max<std::int64_t>(1, std::ssize(text) - 1) : 1;
    missing.push_back({text, count < kLeastCount ? 0 : count * saved});
  }
  std::ranges::stable_sort(missing, {}, &MissingCharacter::gain);
  return missing;
}

/// Cuts `words` with the tokenizer as it would be with all `missing` characters. Returns the text of each symbol.
std::vector<std::string> cut_words(const WordCounts& words, TokenizerSpec spec,
                                   const std::vector<MissingCharacter>& missing, PairCounts& pairs) {
  const auto score = lowest_score(spec);
  auto id = spec.id_count();
  for (const auto& character : missing) spec.vocab.push_back({character.text, id++, score});
  spec.pipeline["model"]["max_input_chars_per_word"] = kMaxTokenIds - 1;  // The most that it may be.
  const Tokenizer tokenizer(spec);
  for (const auto& [word, count] : words) pairs.add_word(tokenizer.encode_pre_token(word), count);
  return spec.tokens_by_id();
}

}  // namespace

double lowest_score(const TokenizerSpec& spec) {
  return spec.vocab.empty() ? 0 : std::ranges::min_element(spec.vocab, {}, &VocabEntry::score)->score;
}

Learned learn_entries(const TokenizerSpec& spec, const Passages& corpus, const ExtendOptions& options) {
  const Spelling spelling(spec);
  const Filter filter(spelling, options.scripts);
  auto words = count_words(corpus, Tokenizer(spec), spelling);
  std::erase_if(words, [&](const auto& word) { return !filter.admits_word(word.first); });
  auto result = survey_words(words, spelling);
  auto missing = missing_characters(words, spec, spelling);
  PairCounts pairs;
  auto texts = cut_words(std::exchange(words, {}), spec, missing, pairs);

  std::unordered_set<std::string> entries;
  for (const auto& entry : spec.vocab) entries.insert(entry.text);
  auto& learned = result.entries;
  ProgressBar bar("learning tokens");
  for (auto pair = pairs.take_best(); std::ssize(learned) < options.count;) {
    check_interrupt();
    bar.update(static_cast<double>(learned.size()) / static_cast<double>(options.count));
    const auto count = pair ? pair->count : 0;
    if (!missing.empty() && missing.back().gain >= std::max(count, kLeastCount)) {
      if (filter.admits_character(missing.back().text))
        learned.push_back({.text = *entries.insert(missing.back().text).first, .saved = missing.back().gain});
      missing.pop_back();
      continue;
    }
    if (count < kLeastCount) break;
    const auto left = texts[pair->left];
    const auto right = texts[pair->right];
    const auto text = spelling.join(left, right);
    // An entry that exists is left as it is: a second way to it would wake the old merges that use it.
    if (entries.contains(left) && entries.contains(right) && filter.admits_merge(left, right) &&
        entries.insert(text).second) {
      pairs.merge(*pair, std::ssize(texts));
      texts.push_back(text);
      learned.push_back({text, left, right, count});
    }
    pair = pairs.take_best();
  }
  return result;
}

}  // namespace tokengraft
