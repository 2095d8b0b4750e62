#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// While it lives, this thread's dropout masks follow from `seed`, so that a pass can be run again.
class DropoutScope {
 public:
  explicit DropoutScope(std::optional<std::uint64_t> seed);
  DropoutScope(const DropoutScope&) = delete;
  DropoutScope& operator=(const DropoutScope&) = delete;
  ~DropoutScope();

 private:
  std::optional<std::uint64_t> previous_;
};

/// True in a scope with a seed, and while gradients are recorded.
bool is_training_pass();

/// Bool, of the input's shape: true where dropout keeps an element.
/// Within a scope, each `stream` has its own mask. Outside one, masks come from the default generator.
at::Tensor kept_mask(const at::Tensor& input, double probability, std::uint64_t stream);

}  // namespace tokengraft
