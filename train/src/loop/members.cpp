#include "loop/members.h"

#include <ATen/ATen.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace tokengraft {

std::int64_t Members::rank() const { return group != nullptr ? group->getRank() : 0; }
std::int64_t Members::size() const { return group != nullptr ? group->getSize() : 1; }

void Members::sum(const at::Tensor& tensor) const {
  std::vector tensors = {tensor.detach()};
  if (group != nullptr) group->allreduce(tensors)->wait();
}

void Members::copy_from_first(const at::Tensor& tensor) const {
  std::vector tensors = {tensor.detach()};
  if (group != nullptr) group->broadcast(tensors)->wait();
}

std::vector<double> Members::sums(std::vector<double> numbers) const {
  if (group == nullptr) return numbers;
  const auto here = at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble);
  const auto shared = here.to(device, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  sum(shared);
  here.copy_(shared);
  return numbers;
}

bool Members::agree_on(std::uint64_t value) const {
  const auto mine = static_cast<std::int64_t>(value);
  const auto first = at::tensor(mine).to(device);
  copy_from_first(first);
  return !any(first.item<std::int64_t>() != mine);
}

}  // namespace tokengraft
