#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"

#include "llopa/layout.h"

namespace tokengraft {
namespace {

/// A long prompt is read this many tokens at a time, which bounds the activations.
constexpr std::int64_t kPromptChunk = 2048;

void require_parts(std::span<const TokenPart> parts, std::int64_t tokens) {
  if (parts.empty()) fail(ErrorKind::usage, "LLoPA needs a prompt and an answer, and this input has no such parts.");
  if (std::ssize(parts) != tokens)
    fail(ErrorKind::usage, "LLoPA was given ", parts.size(), " parts for ", tokens, " tokens.");
}

at::Tensor rows_of(const at::Tensor& hidden, at::IntArrayRef rows) {
  return hidden.index_select(0, at::tensor(rows).to(hidden.device()));
}

/// The tokens' rows, and after them the zeros from which slots start.
at::Tensor embed_with_zeros(const Decoder& model, const PackedTokens& tokens) {
  return at::constant_pad_nd(model.embed(tokens), {0, 0, 0, 1});
}

at::Tensor prefill(const Decoder& model, const PackedTokens& prompt, std::span<const TokenPart> parts, KvCache& cache) {
  require_parts(parts, prompt.size());
  if (!is_in_turn(parts.back())) fail(ErrorKind::usage, "For LLoPA, a prompt must end in the assistant's turn.");
  const auto embedded = embed_with_zeros(model, prompt);
  const auto layouts = lay_out(*model.llopa, prompt, parts);
  const auto& lower = layouts.front().lower;
  const auto& upper = layouts.front().upper;
  const auto split = model.llopa->lower_k();
  at::Tensor hidden;
  std::int64_t done = 0;  // Of `upper`.
  for (std::int64_t begin = 0; begin < lower.size(); begin += kPromptChunk) {
    const auto end = std::min(begin + kPromptChunk, lower.size());
    hidden = model.run_layers(rows_of(embedded, at::IntArrayRef(lower.sources).slice(begin, end - begin)),
                              lower.packed(begin, end), {0, split}, &cache);
    const auto first = done;
    std::vector<std::int64_t> kept;
    for (; done < upper.size() && upper.sources[done] < end; ++done) kept.push_back(upper.sources[done] - begin);
    if (kept.empty()) continue;
    hidden = model.run_layers(rows_of(hidden, kept), upper.packed(first, done), {split, model.config().layer_count()},
                              &cache);
  }
  return model.final_norm(hidden.narrow(0, -1, 1));
}

}  // namespace

at::Tensor run_all_layers(const Decoder& model, const PackedTokens& tokens, std::span<const TokenPart> parts,
                          const LayerRunner& run) {
  const auto through = [&](at::Tensor hidden, const PackedTokens& seen, LayerRange range) {
    return run ? run(std::move(hidden), seen, range) : model.run_layers(std::move(hidden), seen, range);
  };
  const auto layers = model.config().layer_count();
  if (!model.llopa) return through(model.embed(tokens), tokens, {0, layers});

  const auto embedded = embed_with_zeros(model, tokens);
  require_parts(parts, tokens.size());
  const auto split = model.llopa->lower_k();
  auto result = embedded.new_zeros({tokens.size(), embedded.size(1)});
  for (const auto& layout : lay_out(*model.llopa, tokens, parts)) {
    auto hidden = through(rows_of(embedded, layout.lower.sources), layout.lower.packed(), {0, split});
    hidden = through(rows_of(hidden, layout.upper.sources), layout.upper.packed(), {split, layers});
    result.index_copy_(0, at::tensor(layout.turn_places).to(model.device()), rows_of(hidden, layout.turn_rows));
  }
  return result;
}

at::Tensor turn_rows(std::span<const TokenPart> parts) {
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < std::ssize(parts); ++row) {
    if (is_in_turn(parts[row])) rows.push_back(row);
  }
  return at::tensor(rows);
}

decltype(GenerateOptions::prefill) llopa_prefill(const Decoder& model, std::vector<TokenPart> parts) {
  if (!model.llopa) return nullptr;
  const auto last_turn = std::find(parts.rbegin(), parts.rend(), TokenPart::turn_start);
  if (last_turn != parts.rend()) std::replace_if(last_turn + 1, parts.rend(), is_in_turn, TokenPart::prompt);
  return [&model, parts = std::move(parts)](std::span<const std::int64_t> prompt, KvCache& cache) {
    return prefill(model, PackedTokens::of(prompt), parts, cache);
  };
}

}  // namespace tokengraft
