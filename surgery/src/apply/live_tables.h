#pragma once

#include <vector>

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// The weights and bias of a user's table and optional head.
std::vector<LiveTable> tables_of(const torch::nn::Embedding& input, const torch::nn::Linear& head);

/// Whether two tensors are the same memory, which is how a live model ties them.
bool share_memory(const at::Tensor& a, const at::Tensor& b);

}  // namespace tokengraft
