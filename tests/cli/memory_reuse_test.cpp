#include "../bindings/cli/memory_reuse.h"

#include <optional>
#include <random>
#include <vector>

#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>

namespace tokengraft::cli {
namespace {

TEST_CASE("freed neighbours are joined and given to the next large tensor") {
  const MemoryReuse reuse;
  std::vector<at::Tensor> parts;
  for (int i = 0; i < 4; ++i) parts.push_back(at::empty({1 << 24}));
  const void* first = parts[0].const_data_ptr();
  for (const int i : {0, 2, 1}) parts[i].reset();
  CHECK(at::empty({3 << 24}).const_data_ptr() == first);
}

TEST_CASE("tensors keep their values while others come and go, and while reuse starts and ends") {
  std::mt19937 random(0);
  std::optional<MemoryReuse> reuse;
  std::vector<std::pair<at::Tensor, int>> live(20, {at::zeros({0}), 0});
  for (int round = 0; round < 1000; ++round) {
    if (round % 100 == 0) reuse.emplace();
    if (round % 100 == 80) reuse.reset();
    auto& [tensor, value] = live[random() % live.size()];
    REQUIRE(tensor.eq(value).all().item<bool>());
    value = round;
    tensor = at::full({static_cast<std::int64_t>(random() % 60'000)}, value, at::kInt);
  }
}

}  // namespace
}  // namespace tokengraft::cli
