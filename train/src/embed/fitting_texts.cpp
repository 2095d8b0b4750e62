#include "embed/fitting_texts.h"

#include <algorithm>
#include <map>
#include <random>

#include "tokengraft/core/error.h"

#include "data/shuffle.h"

namespace tokengraft {
namespace {

/// The most of the budget that goes to the corpus's own lines.
constexpr double kLineShare = 0.55;
constexpr std::int64_t kLongestLine = 96;
constexpr std::int64_t kLinesForOneHeldOut = 100;

/// A token gets probes until the texts hold it so often.
constexpr std::int64_t kWantedUses = 12;
constexpr std::int64_t kProbedTokens = 3;
constexpr std::size_t kShortestContext = 3;
constexpr std::size_t kLongestContext = 8;

/// Keeps the lines with the lowest hashes, which drops repeats and does not depend on the lines' order.
struct LineSample {
  std::int64_t budget;
  std::int64_t frame;
  std::map<std::uint64_t, SentenceTokenizer::Ids> kept;
  std::int64_t spent = 0;
  std::uint64_t bound = UINT64_MAX;  ///< The lowest hash that was dropped.

  void offer(std::span<const std::int64_t> ids) {
    // Hashed twice, as the last bytes barely reach the high bits.
    const auto key = Fingerprint().add(Fingerprint().add(std::as_bytes(ids)).value).value;
    if (key >= bound || !kept.try_emplace(key, ids.begin(), ids.end()).second) return;
    for (spent += std::ssize(ids) + frame; spent > budget && kept.size() > 1; kept.erase(bound)) {
      bound = kept.rbegin()->first;
      spent -= std::ssize(kept.rbegin()->second) + frame;
    }
  }
};

/// Each id as often as it lacks uses, the neediest first, so that a short budget goes to them.
std::vector<std::int64_t> ids_to_probe(std::span<const SentenceTokenizer::Ids> lines, const Tokenizer& tokenizer,
                                       std::int64_t unknown) {
  std::vector<std::int64_t> uses(tokenizer.id_count());
  for (const auto& line : lines) {
    for (const auto id : line) ++uses[id];
  }
  std::vector<std::int64_t> ids;
  for (std::int64_t round = 0; round < kWantedUses; ++round) {
    for (const auto id : epoch_order(std::ssize(uses), 0, round)) {
      if (uses[id] <= round && id != unknown && !tokenizer.is_special(id)) ids.push_back(id);
    }
  }
  return ids;
}

TokenLists make_probes(std::span<const SentenceTokenizer::Ids> lines, std::span<const std::int64_t> ids,
                       std::int64_t budget, std::int64_t frame, std::int64_t longest) {
  TokenLists probes;
  std::mt19937_64 random(Fingerprint().add(lines.size()).value);
  const auto most = std::min(kProbedTokens, longest);
  while (!ids.empty()) {
    const auto& line = lines[random() % lines.size()];
    const auto wanted = kShortestContext + random() % (kLongestContext - kShortestContext + 1);
    const auto size = std::min({wanted, line.size(), static_cast<std::size_t>(longest - most)});
    const auto context = std::span(line).subspan(random() % (line.size() - size + 1), size);
    SentenceTokenizer::Ids probe(context.begin(), context.end());
    const auto count = std::min(most, std::ssize(ids));
    for (const auto id : ids.first(count))
      probe.insert(probe.begin() + static_cast<std::ptrdiff_t>(random() % (probe.size() + 1)), id);
    ids = ids.subspan(count);
    budget -= std::ssize(probe) + frame;
    if (budget < 0) break;
    probes.push_back(std::move(probe));
  }
  return probes;
}

}  // namespace

FittingTexts choose_fitting_texts(const Corpus& corpus, const TokenizerSpec& spec, std::int64_t budget,
                                  std::int64_t frame, std::int64_t longest) {
  const Tokenizer tokenizer(spec);
  const auto unknown = spec.unknown_id().value_or(-1);
  longest = std::min(longest, kLongestLine);
  LineSample sample{static_cast<std::int64_t>(kLineShare * static_cast<double>(budget)), frame};
  std::int64_t known = 0;
  std::int64_t unread = 0;
  corpus.for_each_passage([&](const Passage& passage) {
    for (auto rest = passage.text; !rest.empty();) {
      const auto line = rest.substr(0, rest.find_first_of("\r\n"));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      auto ids = tokenizer.encode(line, {.add_special_tokens = false});
      unread += static_cast<std::int64_t>(std::erase(ids, unknown));
      const auto size = std::ssize(ids);
      known += size;
      const auto parts = (size + longest - 1) / longest;
      for (std::int64_t i = 0; i < parts; ++i)
        sample.offer({ids.begin() + i * size / parts, ids.begin() + (i + 1) * size / parts});
    }
  });
  if (known == 0)
    fail(ErrorKind::usage, "The model's tokenizer can spell none of the corpus, so there is nothing to fit.");
  if (unread * 20 > known + unread) {
    warn(concat(100 * unread / (known + unread),
                "% of the corpus's tokens are the unknown token, which a static model "
                "drops. For such text, start from a model that knows its script."));
  }
  FittingTexts texts;
  for (auto& line : sample.kept) texts.lines.push_back(std::move(line.second));
  texts.held_out = std::ssize(texts.lines) / kLinesForOneHeldOut;
  const auto learned = std::span(texts.lines).subspan(texts.held_out);
  texts.probes = make_probes(learned, ids_to_probe(learned, tokenizer, unknown), budget - sample.spent, frame, longest);
  return texts;
}

}  // namespace tokengraft
