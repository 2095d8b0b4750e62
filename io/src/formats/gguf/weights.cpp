#include "formats/gguf/weights.h"

#include <ATen/ATen.h>

#include "tokengraft/io/convert.h"

namespace tokengraft {
namespace {

/// One matrix at a time, and never kept. Its shape comes from a run on the meta device.
LazyTensor follow(const TensorLink& link, LazyTensor tensor) {
  auto shape = tensor.shape();
  if (link.own_is_stack) tensor = tensor.rows(*link.expert, 1).reshape({shape.begin() + 1, shape.end()});
  if (link.form == TensorLink::Form::taps) tensor = tensor.reshape({shape.front(), shape.back()});
  if (!link.transposed && !link.rows && !link.columns && !link.values) return tensor;
  const auto change = [link](at::Tensor x) {
    if (link.transposed) x = x.t();
    if (link.rows) x = link.rows(x);
    if (link.columns) x = link.columns(x.t()).t();
    return link.values && !x.is_meta() ? link.values(x) : x;
  };
  shape = change(at::empty(tensor.shape(), at::kMeta)).sizes().vec();
  const auto read = [tensor, change](std::int64_t, std::int64_t) { return change(tensor.map()).reshape({1, -1}); };
  return LazyTensor::from_rows(tensor.dtype(), {1, c10::multiply_integers(shape)}, read).reshape(shape);
}

}  // namespace

std::vector<GgufTensor> gguf_tensors(const std::vector<TensorLink>& links, const Checkpoint& checkpoint, DType dtype) {
  using Need = TensorLink::Need;
  const auto cast = with_dtype(checkpoint, dtype);
  std::vector<GgufTensor> tensors;
  for (const auto& link : links) {
    if (link.need == Need::never || (link.need == Need::if_there && !checkpoint.tensors.contains(link.own))) continue;
    const auto& own = checkpoint.tensor(link.own);
    const bool is_matrix = link.form == TensorLink::Form::weight && own.shape().size() > 1;
    const auto part = follow(link, is_matrix ? cast.tensor(link.own) : own.to(DType::F32));
    if (link.part && link.part->first > 0) {
      auto& fused = tensors.back().values;
      auto bytes = fused.bytes();
      bytes.append(part.bytes());
      auto shape = part.shape();
      shape.front() += link.part->first;
      fused = {part.dtype(), shape, bytes};
      continue;
    }
    if (link.expert.value_or(0) == 0) tensors.push_back({link.stored, part});
    if (!link.expert) continue;
    auto& stack = tensors.back().values;
    auto bytes = link.expert == 0 ? Bytes() : stack.bytes();
    bytes.append(part.bytes());
    auto shape = part.shape();
    shape.insert(shape.begin(), *link.expert + 1);
    stack = {part.dtype(), shape, bytes};
  }
  return tensors;
}

std::vector<GgufTensor> gguf_weights(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const Checkpoint& checkpoint, DType dtype) {
  return gguf_tensors(tensor_links(architecture, model), checkpoint, dtype);
}

}  // namespace tokengraft
