#include "tokengraft/core/engram_layers.h"

#include "tokengraft/core/error.h"

namespace tokengraft {

ResidualAddition as_addition(const Engram& engram) {
  return [engram](const at::Tensor& hidden, const PackedTokens& tokens, std::any* state) {
    if (state == nullptr) return engram->forward(hidden, tokens.ids, tokens.lengths);
    if (!state->has_value()) *state = EngramState{};
    return engram->step(hidden, tokens.ids, std::any_cast<EngramState&>(*state));
  };
}

void install_engram(Decoder& model, std::int64_t layer, const Engram& engram) {
  if (!model.additions(layer).emplace("engram", as_addition(engram)).second) {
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
