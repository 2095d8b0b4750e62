#include "generate/reading.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/llopa.h"

namespace tokengraft {
namespace {

/// Fills a text's cache in passes of its own, and returns its last hidden state.
at::Tensor read_alone(const Decoder& model, const GenerateOptions& options, const UnreadText& text) {
  const std::span ids(text.prompt.ids);
  const PassOptions pass{options.adapter};
  const auto prefill = options.prefill ? options.prefill : llopa_prefill(model, text.prompt.parts, options.adapter);
  auto hidden = prefill ? prefill(ids, text.cache) : at::Tensor();
  for (auto first = text.copied; !prefill && first < std::ssize(ids); first += kPrefillTokens) {
    const auto part = ids.subspan(first, std::min(kPrefillTokens, std::ssize(ids) - first));
    hidden = model.forward(PackedTokens::of(part, first), &text.cache, pass);
  }
  if (!text.reply.empty()) hidden = model.forward(PackedTokens::of(text.reply, std::ssize(ids)), &text.cache, pass);
  return hidden.narrow(0, -1, 1);
}

}  // namespace

bool has_own_prefill(const GenerationJob& job) {
  return job.options.prefill || job.model.schedule({job.options.adapter});
}

bool keeps_its_angles(const GenerationJob& job) {
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < job.prompts.size(); ++i)
    longest = std::max(longest, std::ssize(job.prompts[i].ids) + job.rooms[i].steps);
  const auto stretches = [&](const LayerConfig& layer) {
    const auto* attention = layer.if_attention();
    return attention != nullptr && attention->rope && attention->rope->scaling == RopeScaling::dynamic &&
           attention->rope->original_context < longest;
  };
  const auto& config = job.model.config();
  return !config.switches_rope(0, longest) && std::ranges::none_of(config.layers, stretches);
}

at::Tensor read_news(const GenerationJob& job, std::span<const UnreadText> texts, bool alone) {
  std::vector<at::Tensor> states;
  std::vector<KvCache*> caches;
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> lengths;
  for (const auto& text : texts) {
    const auto length = std::ssize(text.prompt.ids) + std::ssize(text.reply);
    const bool is_new = text.reply.empty();
    const auto unread = is_new ? std::span(text.prompt.ids).subspan(text.copied) : text.reply.last(1);
    // Where the angles switch, all that the cache holds is out of date.
    const bool is_stale = !is_new && job.model.config().switches_rope(length - 1, length);
    if (is_stale) text.cache.layers.clear();
    if (is_stale || is_new) text.cache.text_length = length;
    const bool is_apart = is_stale || (is_new && (alone || std::ssize(unread) > kPrefillTokens));
    states.push_back(is_apart ? read_alone(job.model, job.options, text) : at::Tensor());
    if (is_apart) continue;
    ids.insert(ids.end(), unread.begin(), unread.end());
    ids.insert(ids.end(), text.guesses.begin(), text.guesses.end());
    for (auto position = length - std::ssize(unread); position < length + std::ssize(text.guesses); ++position)
      positions.push_back(position);
    lengths.push_back(std::ssize(unread) + std::ssize(text.guesses));
    caches.push_back(&text.cache);
  }
  if (caches.empty()) return at::cat(states);

  const detail::ProductChoice choice(job.model.precision(), detail::Products::as_for_one);
  const auto hidden =
      job.model.forward_each({at::tensor(ids), at::tensor(positions), lengths}, caches, {job.options.adapter});
  auto length = lengths.begin();
  auto text = texts.begin();
  std::int64_t end = 0;
  for (auto& state : states) {
    const auto count = 1 + std::ssize((text++)->guesses);
    if (!state.defined()) state = hidden.narrow(0, (end += *length++) - count, count);
  }
  return at::cat(states);
}

}  // namespace tokengraft
