#include "data/seams.h"

namespace tokengraft {

std::vector<Seam> find_seams(const std::vector<TextSpan>& before, const std::vector<TextSpan>& after) {
  const auto closes = [](const std::vector<TextSpan>& spans, std::size_t i) {
    return i + 1 == spans.size() || spans[i + 1].begin >= spans[i].end;
  };
  std::vector<Seam> seams(1);
  for (std::size_t i = 0, j = 0; j < after.size(); ++j) {
    while (i < before.size() && (before[i].end < after[j].end || !closes(before, i))) ++i;
    if (i < before.size() && before[i].end == after[j].end && closes(after, j)) seams.push_back({++i, j + 1});
  }
  return seams;
}

}  // namespace tokengraft
