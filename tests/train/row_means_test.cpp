#include "tokengraft/core/detail/row_means.h"

#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/sentence_vectors.h"

#include "support/assertions.h"
#include "support/random_model.h"

namespace tokengraft {
namespace {

using namespace testing;

TEST_CASE("the means of rows equal LibTorch's at any width, in f32 and in int8", "[kernels]") {
  const std::int64_t width = GENERATE(1, 16, 37, 256, 507);
  const bool unit_length = GENERATE(false, true);
  auto generator = at::detail::createCPUGenerator(1);
  const auto codes = at::randint(-128, 128, {47, 512}, generator, at::kChar);
  const auto scales = at::rand({47}, generator);
  const auto values = codes * scales.unsqueeze(1);
  const std::vector<std::vector<std::int64_t>> documents = {some_ids(3), {}, some_ids(1), some_ids(200)};
  auto right = at::zeros({4, width}, at::kDouble);
  for (const auto i : {0, 2, 3})
    right[i] = values.index_select(0, at::tensor(documents[i])).slice(1, 0, width).to(at::kDouble).mean(0);

  for (const auto& rows : {detail::PaddedRows{values.const_data_ptr<float>(), nullptr, nullptr, 512},
                           {nullptr, codes.const_data_ptr<std::int8_t>(), scales.const_data_ptr<float>(), 512}}) {
    const auto ours = at::full({5, width}, 7.0F);
    detail::write_row_means(rows, documents, {ours.data_ptr<float>(), width, unit_length});
    CHECK(error(ours.slice(0, 0, 4), unit_length ? unit_rows(right) : right) < 1e-5);
    CHECK(ours[4].eq(7).all().item<bool>());
  }
}

}  // namespace
}  // namespace tokengraft
