#pragma once

#include "tokengraft/core/decoder.h"

namespace tokengraft::detail {

/// A LinearHook's `forward` that does nothing but replace rows of the head. A few logits then need only their own rows.
struct ReplacedRows {
  decltype(LinearHook::forward) forward;

  /// The `stored` rows of `ids`, with the new ones in their places.
  std::function<at::Tensor(const at::Tensor& ids, const at::Tensor& stored)> rows;

  at::Tensor operator()(const FrozenLinear& head, const LinearInput& input, const PassOptions& pass) const {
    return forward(head, input, pass);
  }
};

}  // namespace tokengraft::detail
