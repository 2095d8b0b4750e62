#include "objectives/copy_drills.h"

#include <algorithm>
#include <random>

#include <ATen/ATen.h>

#include "data/fingerprint.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kStretchTokens = 12;

/// The stretches depend on the document and the seed alone, so that no way of batching changes them.
void append_stretches(std::vector<std::int64_t>& ids, std::vector<std::int64_t>& labels, double share,
                      std::int64_t context, std::uint64_t seed) {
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
    const auto first = static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(own - length));
    for (auto place = first; place < first + length; ++place) {
      ids.push_back(ids[place]);
      labels.push_back(place == first ? kNoLabel : ids[place + 1]);
    }
  }
}

}  // namespace

BatchSource with_copy_drills(BatchSource data, double share, std::int64_t context, std::uint64_t seed) {
  data.settings["drills"] = share;
  data.batch = [=, plain = data.batch](std::span<const std::int64_t> items) {
    const auto batch = plain(items);
    const auto* next_id = batch.tokens.ids.const_data_ptr<std::int64_t>();
    const auto* next_label = batch.labels.const_data_ptr<std::int64_t>();
    std::vector<std::vector<std::int64_t>> documents;
    std::vector<std::int64_t> all_labels;
    for (const auto length : batch.tokens.lengths) {
      std::vector labels(next_label, next_label + length);
      append_stretches(documents.emplace_back(next_id, next_id + length), labels, share, context, seed);
      all_labels.insert(all_labels.end(), labels.begin(), labels.end());
      next_id += length;
      next_label += length;
    }
    return Batch{PackedTokens::pack(documents), at::tensor(all_labels)};
  };
  return data;
}

}  // namespace tokengraft
