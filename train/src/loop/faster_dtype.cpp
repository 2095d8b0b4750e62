#include <algorithm>
#include <chrono>
#include <limits>

#include <ATen/ATen.h>

#include "tokengraft/train/train.h"

namespace tokengraft {
namespace {

/// Products are only part of a step, and a near tie should not cost precision or change from run to run.
constexpr double kClearGain = 1.5;

double product_seconds(at::Device device, at::ScalarType dtype) {
  const std::int64_t size = device.is_cpu() ? 512 : 4096;
  const auto matrix = at::full({size, size}, 0.5, at::dtype(dtype).device(device));
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 4; ++round) {
    const auto start = std::chrono::steady_clock::now();
    (void)at::mm(matrix, matrix.t())[0][0].item<float>();  // Reading it waits for the device.
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

at::ScalarType faster_dtype(at::Device device) {
  const bool gains = product_seconds(device, at::kFloat) > kClearGain * product_seconds(device, at::kBFloat16);
  return gains ? at::kBFloat16 : at::kFloat;
}

}  // namespace tokengraft
