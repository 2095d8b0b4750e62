#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "formats/gguf/architecture.h"

// The one table of llama.cpp's names and layouts. The writer follows each link, and the reader goes back along it.
namespace tokengraft {

class GgufHeader;

/// Empty for no change.
using LinkChange = std::function<at::Tensor(const at::Tensor&)>;

/// How a tensor of a GGUF file, or one expert's part of it, is made of a tensor of a checkpoint.
struct TensorLink {
  enum class Form : std::uint8_t {
    weight,   ///< A matrix, which may be quantised, or a vector in f32.
    numbers,  ///< In f32, whatever its shape.
    taps,     ///< Numbers, of which ours have one more axis: [channels, 1, taps].
  };
  enum class Need : std::uint8_t {
    always,
    if_there,
    never,  ///< Some files have it, and no pass reads it.
  };

  /// Some rows of a stored tensor.
  struct Part {
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::int64_t total = 0;
  };

  std::string stored;  ///< "blk.0.attn_q.weight"
  std::string own;     ///< "model.layers.0.self_attn.q_proj.weight"
  Form form = Form::weight;
  Need need = Need::always;
  std::optional<std::int64_t> expert;  ///< Its place in the stored stack. A stack's links follow each other in order.
  bool own_is_stack = false;           ///< It has that place in ours too.
  std::optional<Part> part;  ///< Where a file has fused what we hold apart. The parts follow each other in order.
  bool transposed = false;   ///< Our matrix is [in, out]. The changes below are of [out, in].

  /// These two only choose and reorder along the first axis of what they are given, so that a list of places shows
  /// where each went.
  LinkChange rows;
  LinkChange columns;

  /// Of each value, and back. A factor that the writer folds into the queries has no way back, as no file says it.
  LinkChange values;
  LinkChange values_back;
};

/// Of the text model, in the order of the file. Where llama.cpp takes two layouts, they are those of `file`, if any.
std::vector<TensorLink> tensor_links(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const GgufHeader* file = nullptr);

}  // namespace tokengraft
