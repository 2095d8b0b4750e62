#include "tokengraft/core/engram_layers.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

at::Tensor run(const Engram& engram, const at::Tensor& hidden, const at::Tensor& ids,
               std::span<const std::int64_t> lengths, std::any* state) {
  if (state == nullptr) return engram->forward(hidden, ids, lengths);
  if (!state->has_value()) *state = EngramState{};
  return engram->step(hidden, ids, std::any_cast<EngramState&>(*state));
}

}  // namespace

ResidualAddition as_addition(const Engram& engram) {
  return [engram](const at::Tensor& hidden, const PackedTokens& tokens, std::any* state) {
    const auto is_token = tokens.ids.ge(0);
    const auto rows = is_token.nonzero().squeeze(1);
    if (rows.numel() == tokens.size()) return run(engram, hidden, tokens.ids, tokens.lengths, state);
    if (rows.numel() == 0) return at::zeros_like(hidden);
    std::vector<std::int64_t> lengths;
    for (const auto& document : is_token.split_with_sizes(tokens.lengths))
      lengths.push_back(document.sum().item<std::int64_t>());
    const auto on_device = rows.to(hidden.device());
    const auto added = run(engram, hidden.index_select(0, on_device), tokens.ids.index_select(0, rows), lengths, state);
    return at::zeros_like(hidden).index_copy_(0, on_device, added);
  };
}

void install_engram(Decoder& model, std::int64_t layer, const Engram& engram) {
  if (!model.additions(layer).emplace(kEngramAddition, as_addition(engram)).second) {
    fail(ErrorKind::usage, "Layer ", layer, " has an Engram module already.");
  }
  model.register_module(concat("engram", layer), engram);
}

std::optional<Engram> installed_engram(const Decoder& model, std::int64_t layer) {
  const auto children = model.named_children();
  const auto* found = children.find(concat("engram", layer));
  return found == nullptr ? std::nullopt : std::optional(Engram(std::dynamic_pointer_cast<EngramImpl>(*found)));
}

}  // namespace tokengraft
