#include <algorithm>

#include "tokengraft/surgery/extend.h"

#include "learn/extension.h"
#include "learn/token_stats.h"

namespace tokengraft {
namespace {

/// The length of a stretch of text to hold out or to learn from: whole lines, or whole words of a long line.
std::size_t stretch_size(std::string_view text) {
  constexpr std::size_t kLeast = 256;
  constexpr std::size_t kLongestLine = 1024;
  const auto line_end = std::min(text.find('\n', kLeast), text.size() - 1) + 1;
  return line_end <= kLongestLine ? line_end : std::min(line_end, text.find(' ', kLongestLine));
}

/// Holds out every tenth stretch of a corpus as it streams by, or fewer of a large one.
class HeldOutStretches {
 public:
  /// Gives the stretches that it does not take.
  void pass_on(const Passage& passage, const VisitPassage& visit) {
    constexpr std::size_t kMostBytes = std::size_t{1} << 20;
    bool continues = passage.continues;
    for (auto rest = passage.text; !rest.empty(); continues = true) {
      const auto stretch = rest.substr(0, stretch_size(rest));
      rest.remove_prefix(stretch.size());
      const auto number = seen_++;
      if (!is_taken(number)) {
        visit({stretch, continues});
        continue;
      }
      held_.push_back({number, std::string(stretch), continues && stretch.starts_with(' ')});
      bytes_ += stretch.size();
      if (bytes_ > kMostBytes) thin_out();
    }
  }

  void for_each(const VisitPassage& visit) const {
    for (const auto& stretch : held_) visit({stretch.text, stretch.continues});
  }

 private:
  struct Stretch {
    std::int64_t number = 0;
    std::string text;
    bool continues = false;
  };

  [[nodiscard]] bool is_taken(std::int64_t number) const { return number % stride_ == 1; }

  void thin_out() {
    stride_ *= 2;
    std::erase_if(held_, [&](const Stretch& stretch) { return !is_taken(stretch.number); });
    bytes_ = 0;
  }

  std::vector<Stretch> held_;
  std::size_t bytes_ = 0;  ///< Taken since it last thinned out.
  std::int64_t seen_ = 0;
  std::int64_t stride_ = 10;
};

}  // namespace

ExtendSavings extend_savings(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options,
                             const std::optional<Corpus>& held_out) {
  const auto text = options.join_marks ? corpus.rereadable() : corpus;
  const auto given = held_out ? held_out->rereadable() : Corpus{};
  HeldOutStretches stretches;
  const Passages most = [&](const VisitPassage& visit) {
    text.for_each_passage([&](const Passage& passage) { stretches.pass_on(passage, visit); });
  };
  const Passages rest = [&](const VisitPassage& visit) { stretches.for_each(visit); };
  const Extension extension(vocabulary, text, held_out ? passages_of(text) : most, options);
  const auto measure = [&](TokenizerSpec spec) {
    return passage_stats(vocabulary.as_run(std::move(spec)), held_out ? passages_of(given) : rest);
  };

  ExtendSavings savings{{{0, measure(*vocabulary.tokenizer)}}};
  if (savings.counts.front().held_out.words == 0) return {};
  for (const auto share : {8, 4, 2, 1}) {
    const auto count = std::ssize(extension.learned.entries) / share;
    if (count > savings.counts.back().count) savings.counts.push_back({count, measure(extension.with_entries(count))});
  }
  return savings;
}

Json json_of(const ExtendSavings& savings) {
  auto list = Json::array();
  for (const auto& [count, held_out] : savings.counts) list.emplace_back(json_of(held_out))["count"] = count;
  return list;
}

}  // namespace tokengraft
