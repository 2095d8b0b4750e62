#include "objectives/copy_drills.h"

#include <algorithm>
#include <random>

#include <ATen/ATen.h>

#include "data/fingerprint.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kStretchTokens = 12;
constexpr int kCandidates = 4;

/// Where the stretch starts that has the most to teach, of a few that are drawn. Rare new tokens are copied worst, and
/// tokens are learned in order of frequency, so each new one counts the more the later it comes.
std::int64_t draw_stretch(std::span<const std::int64_t> ids, std::int64_t length, std::span<const std::int64_t> new_ids,
                          std::mt19937_64& random) {
  const auto need_of = [&](std::int64_t id) {
    const auto found = std::ranges::lower_bound(new_ids, id);
    return found != new_ids.end() && *found == id ? found - new_ids.begin() + 1 + std::ssize(new_ids) / 4 : 0;
  };
  std::int64_t best = 0;
  std::int64_t most = -1;
  for (int candidate = 0; candidate < kCandidates; ++candidate) {
    const auto first = static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(std::ssize(ids) - length));
    std::int64_t need = 0;
    for (const auto label : ids.subspan(first + 2, length - 1)) need += need_of(label);
    if (need <= most) continue;
    best = first;
    most = need;
  }
  return best;
}

/// The stretches depend on the document and the seed alone, so that no way of batching changes them.
void append_stretches(std::vector<std::int64_t>& ids, std::vector<std::int64_t>& labels, const CopyDrills& drills) {
  const auto& [share, context, new_ids, seed] = drills;
  const auto length = std::min(kStretchTokens, std::ssize(ids) / 2);
  if (length < 2) return;
  std::mt19937_64 random(Fingerprint().add(seed).add(std::as_bytes(std::span(ids))).value);
  const auto wanted = static_cast<std::uint64_t>(share * static_cast<double>(ids.size() * kStretchTokens));
  const auto each = static_cast<std::uint64_t>(length * kStretchTokens);
  const auto count = std::min(static_cast<std::int64_t>((wanted + random() % each) / each), (context - 1) / length - 1);
  if (count < 1) return;
  const auto own = std::min(std::ssize(ids), context - count * length);
  ids.resize(own);
  labels.resize(own);
  for (std::int64_t stretch = 0; stretch < count; ++stretch) {
    const auto first = draw_stretch(std::span(ids).first(own), length, new_ids, random);
    for (auto place = first; place < first + length; ++place) {
      ids.push_back(ids[place]);
      labels.push_back(place == first ? kNoLabel : ids[place + 1]);
    }
  }
}

}  // namespace

BatchSource with_copy_drills(BatchSource data, const CopyDrills& drills) {
  data.settings["drills"] = drills.share;
  data.batch = [=, plain = data.batch](std::span<const std::int64_t> items) {
    const auto batch = plain(items);
    const auto* next_id = batch.tokens.ids.const_data_ptr<std::int64_t>();
    const auto* next_label = batch.labels.const_data_ptr<std::int64_t>();
    std::vector<std::vector<std::int64_t>> documents;
    std::vector<std::int64_t> all_labels;
    for (const auto length : batch.tokens.lengths) {
      std::vector labels(next_label, next_label + length);
      append_stretches(documents.emplace_back(next_id, next_id + length), labels, drills);
      all_labels.insert(all_labels.end(), labels.begin(), labels.end());
      next_id += length;
      next_label += length;
    }
    return Batch{PackedTokens::pack(documents), at::tensor(all_labels)};
  };
  return data;
}

}  // namespace tokengraft
