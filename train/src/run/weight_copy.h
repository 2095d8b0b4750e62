#pragma once

#include <map>
#include <string>

#include <c10/util/ScopeExit.h>

#include "tokengraft/io/bytes.h"
#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// All that an adapter trains, as it was at one step. It lies on the host.
class WeightCopy {
 public:
  explicit WeightCopy(const Adapter& adapter);

  /// What `store` left in a training state.
  WeightCopy(const Adapter& adapter, const TensorMap& state, const std::string& prefix);

  /// It shares this copy's memory.
  void store(TensorMap& state, const std::string& prefix) const;

  /// Gives the adapter these weights, and takes its own.
  void swap_with(const Adapter& adapter);

  /// The adapter has these weights for as long as the result lives.
  [[nodiscard]] auto lend_to(const Adapter& adapter) {
    swap_with(adapter);
    return c10::make_scope_exit([this, &adapter] { swap_with(adapter); });
  }

 private:
  std::map<std::string, at::Tensor> tensors_;
};

}  // namespace tokengraft
