#pragma once

#include <utility>
#include <vector>

#include "tokengraft/train/adamw.h"

namespace tokengraft {

/// PyTorch's SparseAdam: the optimiser of tables alone, as those of Engram modules in a model of your own.
struct SparseAdam : AdamW {
  SparseAdam(std::vector<at::Tensor> tables, double learning_rate, const AdamWOptions& options = {})
      : AdamW({{.parameters = std::move(tables), .learning_rate = learning_rate, .sparse = true}}, options) {}
};

}  // namespace tokengraft
