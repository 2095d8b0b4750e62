#include "generate/prompt_queue.h"

#include <algorithm>
#include <numeric>

#include "model/cache_cuts.h"

namespace tokengraft {
namespace {

/// Fewer tokens are not worth waiting a pass for.
constexpr std::int64_t kLeastGain = 4;

}  // namespace

std::int64_t PromptQueue::Entry::copied() const { return donor && can_be_cut(*donor) ? shared : 0; }

std::shared_ptr<KvCache> PromptQueue::Entry::first_cache() const {
  return std::make_shared<KvCache>(copied() > 0 ? cut_copy(*donor, shared) : KvCache());
}

PromptQueue::PromptQueue(std::span<const Prompt> prompts, bool shares) {
  std::vector<std::size_t> order(prompts.size());
  std::iota(order.begin(), order.end(), 0);
  if (shares) std::ranges::stable_sort(order, {}, [&](std::size_t i) -> const auto& { return prompts[i].ids; });
  std::vector<Entry> line;  // The last prompt, after those that it takes tokens from.
  for (std::size_t place = 0; place < order.size(); ++place) {
    const auto& ids = prompts[order[place]].ids;
    Entry entry{order[place]};
    if (shares && place > 0)
      entry.shared = std::ranges::mismatch(std::span(ids).first(ids.size() - 1), prompts[order[place - 1]].ids).in2 -
                     prompts[order[place - 1]].ids.begin();
    for (; !line.empty() && entry.shared < line.back().shared + kLeastGain; line.pop_back())
      entry.shared = std::min(entry.shared, line.back().shared);
    (line.empty() ? ready_ : waiting_[line.back().prompt])[place] = entry;
    line.push_back(entry);
  }
}

void PromptQueue::note_read(std::size_t prompt, const std::shared_ptr<const KvCache>& cache) {
  const auto followers = waiting_.extract(prompt);
  if (!followers) return;
  for (auto& [place, entry] : followers.mapped()) entry.donor = cache;
  ready_.merge(followers.mapped());
}

}  // namespace tokengraft
