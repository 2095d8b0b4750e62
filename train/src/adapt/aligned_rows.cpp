#include "adapt/aligned_rows.h"

#include <ATen/ATen.h>

#include "adapt/word_alignment.h"

namespace tokengraft {
namespace {

/// Of a translation's token and its source's: about 30,000 sentences. Memory follows this.
constexpr std::int64_t kMostAlignedPairs = std::int64_t{1} << 25;

std::vector<Sentences> pairs_to_align(const TranslationExamples& examples, std::int64_t first) {
  std::vector<Sentences> pairs;
  for (std::int64_t size = 0; first < std::ssize(examples.examples) && size < kMostAlignedPairs; ++first) {
    const auto tokens = examples.batch({&first, 1}, /*epoch=*/-1).tokens;
    const auto* ids = tokens.ids.const_data_ptr<std::int64_t>();
    const auto* source = ids + tokens.lengths[0];
    pairs.push_back({{ids, source}, {source, source + tokens.lengths[1]}});
    size += tokens.lengths[0] * tokens.lengths[1];
  }
  return pairs;
}

}  // namespace

at::Tensor aligned_rows(const TrainedRows& rows, const TranslationExamples& examples, std::int64_t first) {
  const auto& table = rows.base.weight;
  const auto links = align_tokens(pairs_to_align(examples, first), table.outputs());
  const auto is_aligned = [&](std::int64_t id) { return links.starts[id] < links.starts[id + 1]; };
  // For each row, the aligned tokens of which it is the mean.
  std::map<std::int64_t, std::vector<std::int64_t>> kin;
  for (const auto id : rows.ids) {
    if (!is_aligned(id)) continue;
    kin[id] = {id};
    for (auto stem = examples.stem_of(id); stem && !is_aligned(*stem); stem = examples.stem_of(*stem))
      kin[*stem].push_back(id);
  }
  std::vector<std::int64_t> sources;
  std::vector<float> shares;
  std::vector<std::int64_t> starts = {0};
  for (const auto id : rows.ids) {
    const auto& own = kin[id];
    for (const auto token : own) {
      for (auto link = links.starts[token]; link < links.starts[token + 1]; ++link) {
        sources.push_back(links.sources[link]);
        shares.push_back(links.shares[link] / static_cast<float>(own.size()));
      }
    }
    starts.push_back(std::ssize(sources));
  }
  const auto [used, places] = at::_unique(at::tensor(sources), /*sorted=*/true, /*return_inverse=*/true);
  const auto frozen = table.rows(used.to(table.device())).to(at::kCPU, at::kFloat);
  const auto bounds = at::tensor(starts);
  const auto mixes = std::get<0>(at::embedding_bag(frozen, places, bounds, /*scale_grad_by_freq=*/false, /*mode=*/0,
                                                   /*sparse=*/false, at::tensor(shares), /*include_last_offset=*/true));
  return at::where(bounds.diff().gt(0).unsqueeze(1), mixes, rows.values.to(at::kCPU, at::kFloat));
}

}  // namespace tokengraft
