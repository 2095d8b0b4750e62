#include "embed/static_embedder.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/row_means.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/linux_calls.h"

#include "embed/block_embedder.h"

namespace tokengraft {
namespace {

/// A thread tokenizes a block of texts and then sums its rows. A block ends at either.
constexpr std::size_t kBlockTexts = 256;
constexpr std::size_t kBlockBytes = std::size_t{32} << 10;
/// A larger table stays in its file, from which only the rows in use are read.
constexpr std::size_t kMostCopiedBytes = std::size_t{64} << 20;

/// In small pages, the first touch of a large result takes as long as computing it.
at::Tensor empty_in_huge_pages(std::int64_t rows, std::int64_t columns, at::ScalarType dtype) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  auto tensor = at::empty({rows, columns}, dtype);
  void* start = tensor.data_ptr();
  auto size = tensor.nbytes();
  if (std::align(kHugePage, kHugePage, start, size)) linux_calls::prefer_huge_pages(start, size - size % kHugePage);
  return tensor;
}

/// Where each block starts, and then where the last ends.
std::vector<std::size_t> block_bounds(std::span<const std::string_view> texts) {
  std::vector<std::size_t> bounds = {0};
  for (std::size_t end = 1, bytes = 0; end <= texts.size(); ++end) {
    bytes += texts[end - 1].size();
    if (end < texts.size() && bytes < kBlockBytes && end - bounds.back() < kBlockTexts) continue;
    bounds.push_back(end);
    bytes = 0;
  }
  return bounds;
}

/// Hands out blocks. Each thread starts in a stretch of its own, so that no two wait for the same new page, and then
/// helps with the others'.
class BlockQueue {
 public:
  BlockQueue(std::int64_t blocks, std::int64_t threads) : blocks_(blocks), taken_(threads) {}

  std::optional<std::int64_t> next(std::int64_t thread) {
    const auto threads = std::ssize(taken_);
    for (auto helped = thread; helped < thread + threads; ++helped) {
      const auto stretch = helped % threads;
      const auto block = blocks_ * stretch / threads + taken_[stretch]++;
      if (block < blocks_ * (stretch + 1) / threads) return block;
    }
    return std::nullopt;
  }

  void close() {
    for (auto& taken : taken_) taken = blocks_;
  }

 private:
  std::int64_t blocks_;
  std::vector<std::atomic<std::int64_t>> taken_;
};

}  // namespace

StaticEmbedder::StaticEmbedder(const StoredStaticRows& rows) : width_(rows.values.size(1)) {
  constexpr auto kMultiple = detail::PaddedRows::kMultiple;
  const bool is_int8 = rows.values.scalar_type() == at::kChar;
  const auto ids = rows.values.size(0);
  if (is_int8) scales_ = rows.weights.defined() ? rows.weights.contiguous() : at::ones({ids}, at::kFloat);
  const bool is_ready = (is_int8 || (rows.values.scalar_type() == at::kFloat && !rows.weights.defined())) &&
                        rows.values.is_cpu() && rows.values.is_contiguous() && width_ % kMultiple == 0;
  if (is_ready && rows.values.nbytes() > kMostCopiedBytes) {
    padded_ = rows.values;
    return;
  }
  padded_ = empty_in_huge_pages(ids, at::divup(width_, kMultiple) * kMultiple, is_int8 ? at::kChar : at::kFloat);
  padded_.slice(1, 0, width_).copy_(rows.values);
  padded_.slice(1, width_).zero_();
  if (!is_int8 && rows.weights.defined()) padded_.mul_(rows.weights.unsqueeze(1));
}

void StaticEmbedder::write(std::span<const SentenceTokenizer::Ids> documents, const SentenceHead& head,
                           const at::Tensor& vectors, std::int64_t first) const {
  const auto rows = scales_.defined()
                        ? detail::PaddedRows{.codes = padded_.const_data_ptr<std::int8_t>(),
                                             .scales = scales_.const_data_ptr<float>(),
                                             .stride = padded_.size(1)}
                        : detail::PaddedRows{.values = padded_.const_data_ptr<float>(), .stride = padded_.size(1)};
  if (head.stages.empty()) {
    const auto dims = vectors.size(1);
    return detail::write_row_means(rows, documents, {vectors.data_ptr<float>() + first * dims, dims, head.normalize});
  }
  const auto means = at::empty({std::ssize(documents), width_}, at::kFloat);
  detail::write_row_means(rows, documents, {means.data_ptr<float>(), width_, /*unit_length=*/false});
  const c10::InferenceMode as_the_caller(vectors.is_inference());
  vectors.narrow(0, first, means.size(0)).copy_(head.finish(means));
}

Embeddings StaticEmbedder::embed(std::span<const std::string_view> texts, const SentenceTokenizer& tokenizer,
                                 const SentenceHead& head, std::int64_t dims) const {
  Embeddings result{empty_in_huge_pages(std::ssize(texts), dims, at::kFloat)};
  const auto bounds = block_bounds(texts);
  const auto blocks = std::ssize(bounds) - 1;
  const auto threads = std::min<std::int64_t>(at::get_num_threads(), blocks);
  BlockQueue queue(blocks, threads);
  std::mutex counting;
  const auto embed_block = [&](std::size_t first, std::size_t count, std::span<std::string> copies) {
    check_interrupt();
    if (!std::ranges::all_of(texts.subspan(first, count), is_utf8)) require_all_utf8(texts);
    std::ranges::copy(texts.subspan(first, count), copies.begin());
    const auto [documents, truncated, unknown] = tokenizer.encode(copies.first(count));
    write(documents, head, result.vectors, static_cast<std::int64_t>(first));
    const std::scoped_lock lock(counting);
    result.truncated += truncated;
    result.unknown += unknown;
    for (const auto& ids : documents) result.tokens += std::ssize(ids);
  };
  at::parallel_for(0, threads, 1, [&](std::int64_t thread, std::int64_t /*end*/) {
    std::vector<std::string> copies(std::min(kBlockTexts, texts.size()));
    try {
      while (const auto block = queue.next(thread))
        embed_block(bounds[*block], bounds[*block + 1] - bounds[*block], copies);
    } catch (...) {
      queue.close();
      throw;
    }
  });
  return result;
}

}  // namespace tokengraft
