#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/examples.h"
#include "tokengraft/train/loss.h"

namespace tokengraft {
namespace {

void require_one_each(const at::Tensor& labels, const PackedTokens& tokens) {
  if (labels.defined() && tokens.ids.defined() && labels.dim() == 1 && labels.scalar_type() == at::kLong &&
      labels.is_cpu() && labels.numel() == tokens.ids.numel())
    return;
  fail(ErrorKind::usage, "A batch's labels must be an I64 vector on the CPU, with one entry for each token.");
}

}  // namespace

Batch Batch::of(PackedTokens tokens, const at::Tensor& unshifted_labels) {
  require_one_each(unshifted_labels, tokens);
  const auto labels = unshifted_labels.roll(-1);
  std::int64_t end = 0;
  for (const auto length : tokens.lengths) {
    end += length;
    labels.slice(0, end - 1, end).fill_(kNoLabel);
  }
  return {std::move(tokens), labels};
}

Batch Batch::of(PackedTokens tokens) {
  const auto ids = tokens.ids;
  auto batch = of(std::move(tokens), ids);
  const auto& parts = batch.tokens.parts;
  auto labels = batch.labels.accessor<std::int64_t, 1>();
  for (std::int64_t i = 0; i + 1 < std::min(std::ssize(parts), labels.size(0)); ++i) {
    if (parts[i + 1] != TokenPart::turn) labels[i] = kNoLabel;
  }
  return batch;
}

std::vector<std::int64_t> Batch::labelled_places() const {
  require_one_each(labels, tokens);
  const auto entries = labels.accessor<std::int64_t, 1>();
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < entries.size(0); ++i) {
    if (entries[i] != kNoLabel) places.push_back(i);
  }
  return places;
}

Batch read_batch(ExampleReader& examples) {
  std::vector<std::vector<std::int64_t>> documents;
  std::vector<std::int64_t> labels;
  std::vector<TokenPart> parts;
  while (const auto example = examples.next()) {
    if (!example->continues) documents.emplace_back();
    for (std::size_t i = 0; i < example->ids.size(); ++i) {
      documents.back().push_back(example->ids[i]);
      labels.push_back(example->scored[i] ? example->ids[i] : kNoLabel);
      parts.push_back(example->part(i));
    }
  }
  auto tokens = PackedTokens::pack(documents);
  if (std::ranges::any_of(parts, is_in_turn)) tokens.parts = std::move(parts);
  return Batch::of(std::move(tokens), at::tensor(labels, at::kLong));
}

}  // namespace tokengraft
