#include "tokengraft/core/sentence_vectors.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "model/checkpointing.h"

namespace tokengraft {
namespace {

/// Of token `place`, where those from `first` to below `end` are pooled.
double weight_of(Pooling mode, std::int64_t place, std::int64_t first, std::int64_t end) {
  const auto count = static_cast<double>(end - first);
  if (place < first) return 0;
  switch (mode) {
    case Pooling::cls:
      return place == first ? 1 : 0;
    case Pooling::last:
      return place + 1 == end ? 1 : 0;
    case Pooling::mean_sqrt:
      return 1 / std::sqrt(count);
    case Pooling::weighted_mean:
      return 2 * static_cast<double>(place + 1) / (count * static_cast<double>(first + 1 + end));
    default:
      return 1 / count;
  }
}

at::Tensor pool_by(Pooling mode, const at::Tensor& hidden, const std::vector<std::int64_t>& lengths,
                   std::int64_t skipped) {
  std::vector<double> weights;
  for (const auto length : lengths) {
    for (std::int64_t place = 0; place < length; ++place)
      weights.push_back(weight_of(mode, place, std::min(skipped, length - 1), length));
  }
  const auto column = detail::upload(at::tensor(weights).to(hidden.scalar_type()), hidden.device()).unsqueeze(1);
  const auto terms = mode == Pooling::max ? hidden.masked_fill(column == 0, -HUGE_VAL) : hidden * column;
  return at::segment_reduce(terms, mode == Pooling::max ? "max" : "sum", detail::upload(lengths, hidden.device()), {},
                            {}, 0, /*unsafe=*/true);
}

/// Cuts from the end, so that the last chunk is full. One has more than `most` tokens only if it is one document.
std::vector<std::size_t> chunk_ends(const std::vector<std::int64_t>& lengths, std::int64_t most) {
  std::vector<std::size_t> ends;
  for (auto begin = lengths.size(); begin > 0;) {
    ends.push_back(begin);
    for (auto size = lengths[--begin]; begin > 0 && size + lengths[begin - 1] <= most;) size += lengths[--begin];
  }
  std::ranges::reverse(ends);
  return ends;
}

/// In a narrow model, threads that share each product wait for each other, so each had better take whole documents.
/// That needs enough of them to keep all busy. Hooks need not be safe on other threads, and bf16's sums may depend on
/// how many share them.
bool suits_threads_apart(const Decoder& model, const PackedTokens& tokens, const PassOptions& pass,
                         std::int64_t chunk_tokens) {
  constexpr std::int64_t kWidest = 768;
  constexpr std::int64_t kFewestChunks = 4;
  return !at::GradMode::is_enabled() && model.device().is_cpu() && model.dtype() == at::kFloat &&
         model.config().hidden_size <= kWidest && !model.has_hooks(pass) &&
         tokens.size() / kFewestChunks >= chunk_tokens &&
         std::ranges::max(tokens.lengths) <= chunk_tokens / at::get_num_threads();
}

/// Together, the threads hold `chunk_tokens` tokens.
at::Tensor pooled_by_threads_apart(const Decoder& model, const SentenceHead& head, const PackedTokens& tokens,
                                   const PassOptions& pass, std::int64_t chunk_tokens) {
  const auto ends = chunk_ends(tokens.lengths, chunk_tokens / at::get_num_threads());
  const at::ThreadLocalState callers_state;
  const auto callers_products = detail::ProductChoice::current();
  std::vector<at::Tensor> pooled(ends.size());
  std::atomic<std::size_t> next = 0;
  at::parallel_for(0, std::ssize(ends), 1, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    const at::ThreadLocalStateGuard state(callers_state);
    const detail::ProductChoice choice(model.precision(), callers_products);
    try {
      for (auto i = next++; i < ends.size(); i = next++) {
        const auto begin = i > 0 ? ends[i - 1] : 0;
        const auto chunk = tokens.document(begin, ends[i] - begin);
        pooled[i] = head.pool(model.forward(chunk, pass), chunk.lengths);
      }
    } catch (...) {
      next = ends.size();  // Only the caller's thread sees an interrupt.
      throw;
    }
  });
  return at::cat(pooled);
}

}  // namespace

Pooling parse_pooling(std::string_view name) {
  static const std::map<std::string, Pooling> modes = {{"cls", Pooling::cls},
                                                       {"max", Pooling::max},
                                                       {"mean", Pooling::mean},
                                                       {"last", Pooling::last},
                                                       {"lasttoken", Pooling::last},
                                                       {"mean_sqrt", Pooling::mean_sqrt},
                                                       {"mean_sqrt_len_tokens", Pooling::mean_sqrt},
                                                       {"weighted_mean", Pooling::weighted_mean},
                                                       {"weightedmean", Pooling::weighted_mean}};
  if (const auto found = modes.find(lower_case(name)); found != modes.end()) return found->second;
  fail(ErrorKind::unsupported, "Unknown pooling ", in_quotes(name),
       ". Supported: mean, cls, last, max, mean_sqrt, weighted_mean.");
}

at::Tensor unit_rows(const at::Tensor& vectors) {
  return vectors / vectors.norm(2, {1}, /*keepdim=*/true).clamp_min(1e-12);
}

at::Tensor SentenceHead::pool(const at::Tensor& hidden, const std::vector<std::int64_t>& lengths) const {
  const auto wide = hidden.to(at::promote_types(hidden.scalar_type(), at::kFloat));
  std::vector<at::Tensor> parts;
  parts.reserve(pooling.size());
  for (const auto mode : pooling) parts.push_back(pool_by(mode, wide, lengths, skipped));
  return at::cat(parts, 1);
}

at::Tensor SentenceHead::finish(at::Tensor vectors) const {
  for (const auto& stage : stages) vectors = stage(vectors);
  if (dims && (*dims < 1 || *dims > vectors.size(1)))
    fail(ErrorKind::usage, "`dims` must be from 1 to the model's ", vectors.size(1), ", not ", *dims, ".");
  if (dims) vectors = vectors.narrow(1, 0, *dims);
  return normalize ? unit_rows(vectors) : vectors;
}

at::Tensor sentence_vectors(const std::shared_ptr<const Decoder>& model, const SentenceHead& head,
                            const PackedTokens& tokens, const PassOptions& pass, std::int64_t chunk_tokens) {
  if (chunk_tokens < 1) fail(ErrorKind::usage, "`chunk_tokens` must be at least 1.");
  if (model->schedule(pass))
    fail(ErrorKind::unsupported, "LLoPA skips a prompt's upper layers, so it gives no vector for a text.");
  const auto& lengths = tokens.lengths;
  auto fixed = model->pinned(pass);
  if (suits_threads_apart(*model, tokens, fixed, chunk_tokens))
    return head.finish(pooled_by_threads_apart(*model, head, tokens, fixed, chunk_tokens));
  std::vector<at::Tensor> pooled;
  for (std::size_t begin = 0; const auto end : chunk_ends(lengths, chunk_tokens)) {
    const auto run = [model, head, fixed, chunk = tokens.document(begin, end - begin)](const detail::Tensors&) {
      return head.pool(model->forward(chunk, fixed), chunk.lengths);
    };
    // The backward pass takes the last chunk first, and frees its activations before any other runs again.
    pooled.push_back(end < lengths.size() && at::GradMode::is_enabled() ? checkpointed(run, {}) : run({}));
    if (fixed.dropout_seed) *fixed.dropout_seed += std::uint64_t{1} << 40;
    begin = end;
  }
  return head.finish(at::cat(pooled));
}

}  // namespace tokengraft
