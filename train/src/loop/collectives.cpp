#include "loop/collectives.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ATen.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace tokengraft {

std::int64_t Collectives::rank() const { return group != nullptr ? group->getRank() : 0; }
std::int64_t Collectives::world_size() const { return group != nullptr ? group->getSize() : 1; }

at::Device Collectives::place_for(at::Device own) const {
  const auto served = group->getDeviceTypes();
  return own.is_cpu() && std::ranges::any_of(served, &at::Device::is_cpu) ? own : device;
}

void Collectives::sum(const at::Tensor& tensor) const {
  std::vector tensors = {tensor.detach()};
  if (group != nullptr) group->allreduce(tensors)->wait();
}

void Collectives::copy_from_first(const at::Tensor& tensor) const {
  if (group == nullptr) return;
  std::vector tensors = {tensor.detach().to(place_for(tensor.device()))};
  group->broadcast(tensors)->wait();
  tensor.detach().copy_(tensors.front());
}

at::Tensor Collectives::sum_of_sparse(const at::Tensor& matrix) const {
  if (group == nullptr) return matrix;
  std::vector<double> counts(world_size());
  counts[rank()] = static_cast<double>(matrix._nnz());
  counts = sums(std::move(counts));
  const auto rows_before = [&](std::int64_t member) {
    return std::llround(std::reduce(counts.begin(), counts.begin() + member));
  };
  // Each member fills its own stretch of zeros, so that a sum joins them, whatever their lengths and the backend.
  const auto joined = [&](const at::Tensor& mine) {
    const auto all =
        at::zeros({rows_before(world_size()), mine.size(1)}, mine.options().device(place_for(mine.device())));
    all.narrow(0, rows_before(rank()), mine.size(0)).copy_(mine);
    sum(all);
    return all.to(mine.device());
  };
  const auto rows = joined(matrix.indices().t()).t();
  return at::_sparse_coo_tensor_unsafe(rows, joined(matrix.values()), matrix.sizes()).coalesce();
}

std::vector<double> Collectives::sums(std::vector<double> numbers) const {
  if (group == nullptr) return numbers;
  const auto here = at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble);
  const auto shared = here.to(place_for(at::kCPU), at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  sum(shared);
  here.copy_(shared);
  return numbers;
}

bool Collectives::agree_on(std::uint64_t value) const {
  const auto mine = static_cast<std::int64_t>(value);
  const auto first = at::tensor(mine);
  copy_from_first(first);
  return !any(first.item<std::int64_t>() != mine);
}

}  // namespace tokengraft
