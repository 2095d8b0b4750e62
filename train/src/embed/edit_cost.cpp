#include "tokengraft/train/edit_cost.h"

#include <map>
#include <ranges>

#include "data/fingerprint.h"

namespace tokengraft {

std::vector<std::string> sample_lines(const Corpus& corpus, std::size_t most) {
  std::map<std::uint64_t, std::string> lowest;
  const auto offer = [&](std::string_view line) {
    if (line.find_first_not_of(" \t") == std::string_view::npos) return;
    lowest.try_emplace(Fingerprint().add(std::as_bytes(std::span(line))).add(0).value, line);
    if (lowest.size() > most) lowest.erase(std::prev(lowest.end()));
  };
  // A line that spans two passages could not be left out of the corpus.
  std::string last;
  corpus.for_each_passage([&](const Passage& passage) {
    auto rest = passage.text;
    if (!passage.continues) offer(last);
    if (passage.continues) rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    for (auto end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
      offer(rest.substr(0, end));
      rest.remove_prefix(end + 1);
    }
    last = rest;
  });
  offer(last);
  const auto lines = lowest | std::views::values;
  return {lines.begin(), lines.end()};
}

std::optional<VectorAgreement> edit_cost(const Checkpoint& base, const Corpus& corpus,
                                         const std::function<VocabEdit(const Corpus&)>& plan,
                                         const LoadOptions& options) {
  auto lines = sample_lines(corpus, 1000);
  lines.resize(lines.size() / 10);
  if (lines.empty()) return std::nullopt;
  auto rest = corpus;
  rest.left_out.insert(lines.begin(), lines.end());
  return compare_vectors(base, apply(plan(rest), base), lines, options);
}

}  // namespace tokengraft
