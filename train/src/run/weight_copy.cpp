#include "run/weight_copy.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "loop/plan.h"

namespace tokengraft {
namespace {

at::Tensor host_copy(const at::Tensor& values) {
  return at::empty(values.sizes(), values.scalar_type()).copy_(values.detach());
}

}  // namespace

WeightCopy::WeightCopy(const Adapter& adapter) {
  for (const auto& tensor : adapter.trained_tensors()) tensors_[tensor.name] = host_copy(tensor.values);
}

WeightCopy::WeightCopy(const Adapter& adapter, const TensorMap& state, const std::string& prefix) {
  for (const auto& tensor : adapter.trained_tensors()) {
    const auto found = state.find(prefix + tensor.name);
    if (found == state.end() || found->second.shape() != tensor.values.sizes().vec()) {
      fail(ErrorKind::damaged, kStateName, " has no ", in_quotes(prefix + tensor.name), " of shape ",
           tensor.values.sizes(), ".");
    }
    tensors_[tensor.name] = found->second.load();
  }
}

void WeightCopy::store(TensorMap& state, const std::string& prefix) const {
  for (const auto& [name, values] : tensors_) state[prefix + name] = LazyTensor(values);
}

void WeightCopy::swap_with(const Adapter& adapter) {
  for (const auto& tensor : adapter.trained_tensors())
    tensor.values.detach().copy_(std::exchange(tensors_.at(tensor.name), host_copy(tensor.values)));
}

}  // namespace tokengraft
