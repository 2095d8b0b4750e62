#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

namespace c10d {
class ProcessGroup;
}

namespace tokengraft {

/// The processes that train together; with no group, this one alone. All must make the same calls.
struct Collectives {
  c10d::ProcessGroup* group = nullptr;
  at::Device device = at::kCPU;  ///< Where the group takes its tensors.

  [[nodiscard]] std::int64_t rank() const;
  [[nodiscard]] std::int64_t world_size() const;

  /// Both work in place.
  void sum(const at::Tensor& tensor) const;
  void copy_from_first(const at::Tensor& tensor) const;

  /// Of coalesced matrices that are sparse in their rows. Only those rows travel.
  [[nodiscard]] at::Tensor sum_of_sparse(const at::Tensor& matrix) const;

  [[nodiscard]] std::vector<double> sums(std::vector<double> numbers) const;
  [[nodiscard]] bool any(bool mine) const { return sums({mine ? 1.0 : 0.0}).front() > 0; }
  [[nodiscard]] bool agree_on(std::uint64_t value) const;

  /// What lies on the host, as an Engram table may, stays there if the group can take it.
  [[nodiscard]] at::Device place_for(at::Device own) const;
};

}  // namespace tokengraft
