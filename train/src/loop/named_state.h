#pragma once

#include <map>
#include <string>

#include "tokengraft/core/error.h"
#include "tokengraft/io/lazy_tensor.h"

namespace tokengraft {

struct ParameterState {
  at::Tensor weight;
  at::Tensor mean;
  at::Tensor variance;
};

inline void add_state(std::map<std::string, at::Tensor>& state, const std::string& name, const ParameterState& own) {
  if (!state.emplace("weight." + name, own.weight.detach()).second)
    fail(ErrorKind::usage, "Two of the optimiser's parameters are named ", in_quotes(name), ".");
  state["mean." + name] = own.mean;
  state["variance." + name] = own.variance;
}

inline TensorMap stored_state(const std::map<std::string, at::Tensor>& own) {
  TensorMap state;
  for (const auto& [name, tensor] : own) state[name] = LazyTensor(tensor);
  return state;
}

/// Copies into an optimiser's tensors, once all shapes are known to fit.
inline void restore_state(const std::map<std::string, at::Tensor>& own, const TensorMap& state) {
  for (const auto& [name, tensor] : own) {
    const auto found = state.find(name);
    if (found != state.end() && found->second.shape() == tensor.sizes().vec()) continue;
    fail(ErrorKind::mismatch, "The optimiser's saved state has no ", in_quotes(name), " of shape ", tensor.sizes(),
         ".");
  }
  for (const auto& [name, tensor] : own) tensor.copy_(state.at(name).map());
}

}  // namespace tokengraft
