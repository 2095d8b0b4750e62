#pragma once

#include <map>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>

#include "tokengraft/io/checkpoint.h"

// The file that llama.cpp's --lora takes.
namespace tokengraft {

/// Adds b a to a matrix [out, in], or to each of a stack. A table is such a matrix, with a row for each token.
struct MatrixLora {
  at::Tensor a;  ///< [..., rank, in]
  at::Tensor b;  ///< [..., out, rank]
};

struct GgufLora {
  /// By the name of the model's tensor. Experts go by the name of their stack, however the model stores them.
  std::map<std::string, MatrixLora> matrices;
  std::optional<MatrixLora> head;
  double alpha = 1;  ///< What the file states. It has no effect on the sums.
};

/// For a GGUF file of `model`, with the factors in `dtype`. Refuses a matrix that llama.cpp would run without its LoRA.
Bytes gguf_adapter_bytes(const Checkpoint& model, const GgufLora& lora, DType dtype);

/// Whether the model's GGUF file has no head but its table. llama.cpp then aborts on LoRA for the table, which it also
/// tries on the head, with the factors the wrong way round. Throws if it could not take a head either.
bool needs_gguf_head(const Checkpoint& model);

}  // namespace tokengraft
