#include <algorithm>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"

#include "llopa/layout.h"

namespace tokengraft {
namespace {

/// A long prompt is read this many tokens at a time, which bounds the activations.
constexpr std::int64_t kPromptChunk = 2048;

at::Tensor rows_of(const at::Tensor& hidden, at::IntArrayRef rows) {
  return hidden.index_select(0, detail::upload(rows, hidden.device()));
}

/// The two halves of a model, in one pass.
struct Halves {
  const Decoder& model;
  const PassOptions& pass;
  KvCache* cache;
  std::int64_t split;

  [[nodiscard]] at::Tensor lower(at::Tensor hidden, const PackedTokens& tokens) const {
    return model.run_layers(std::move(hidden), tokens, {0, split}, cache, pass);
  }
  [[nodiscard]] at::Tensor upper(at::Tensor hidden, const PackedTokens& tokens) const {
    return model.run_layers(std::move(hidden), tokens, {split, model.config().layer_count()}, cache, pass);
  }

  /// The states of `layout.upper`.
  [[nodiscard]] at::Tensor whole(const at::Tensor& embedded, const LlopaLayout& layout) const {
    const auto hidden = lower(rows_of(embedded, layout.lower.sources), layout.lower.packed());
    return upper(rows_of(hidden, layout.upper.sources), layout.upper.packed());
  }

  /// The same for one document, through the cache.
  [[nodiscard]] at::Tensor in_chunks(const at::Tensor& embedded, const LlopaLayout& layout) const {
    std::vector<at::Tensor> states;
    std::int64_t done = 0;  // Of `layout.upper`.
    for (std::int64_t begin = 0; begin < layout.lower.size(); begin += kPromptChunk) {
      const auto end = std::min(begin + kPromptChunk, layout.lower.size());
      const auto sources = at::IntArrayRef(layout.lower.sources).slice(begin, end - begin);
      const auto hidden = lower(rows_of(embedded, sources), layout.lower.packed(begin, end));
      const auto first = done;
      std::vector<std::int64_t> kept;
      for (; done < layout.upper.size() && layout.upper.sources[done] < end; ++done)
        kept.push_back(layout.upper.sources[done] - begin);
      if (!kept.empty()) states.push_back(upper(rows_of(hidden, kept), layout.upper.packed(first, done)));
    }
    return at::cat(states);
  }
};

/// A prompt's parts, with all turns but its last taken for prompt.
std::vector<TokenPart> last_turn_alone(std::vector<TokenPart> parts) {
  if (!is_in_turn(parts.back())) fail(ErrorKind::usage, "For LLoPA, a prompt must end in the assistant's turn.");
  const auto last_turn = std::find(parts.rbegin(), parts.rend(), TokenPart::turn_start);
  if (last_turn != parts.rend()) std::replace_if(last_turn + 1, parts.rend(), is_in_turn, TokenPart::prompt);
  return parts;
}

}  // namespace

at::Tensor Llopa::run(const Decoder& model, const PackedTokens& tokens, KvCache* cache, const PassOptions& pass) const {
  if (cache != nullptr && !cache->layers.empty())
    return model.run_layers(model.embed(tokens, pass), tokens, {0, model.config().layer_count()}, cache, pass);
  if (tokens.parts.empty()) {
    fail(ErrorKind::usage, "LLoPA needs a prompt and an answer, and bare ids have no such parts. ",
         "Give messages, or the tokens' parts.");
  }
  if (cache != nullptr && tokens.lengths.size() != 1) fail(ErrorKind::usage, "A cache holds one document only.");

  // The tokens' rows, and after them the zeros from which slots start.
  const auto embedded = at::constant_pad_nd(model.embed(tokens, pass), {0, 0, 0, 1});
  const Halves halves{model, pass, cache, lower_k_};
  auto result = embedded.new_zeros({tokens.size(), embedded.size(1)});
  for (const auto& layout : lay_out(*this, tokens, cache != nullptr ? last_turn_alone(tokens.parts) : tokens.parts)) {
    const auto hidden = cache != nullptr ? halves.in_chunks(embedded, layout) : halves.whole(embedded, layout);
    result.index_copy_(0, detail::upload(layout.turn_places, model.device()), rows_of(hidden, layout.turn_rows));
  }
  return result;
}

decltype(GenerateOptions::prefill) llopa_prefill(const Decoder& model, std::vector<TokenPart> parts,
                                                 const AdapterChoice& adapter) {
  if (!model.schedule({adapter})) return nullptr;
  return [&model, adapter, parts = std::move(parts)](std::span<const std::int64_t> prompt, KvCache& cache) {
    auto tokens = PackedTokens::of(prompt);
    tokens.parts = parts;
    return model.forward(tokens, &cache, {adapter}).narrow(0, -1, 1);
  };
}

}  // namespace tokengraft
