#include "tokengraft/surgery/statistics.h"

#include <ATen/ATen.h>
#include <catch2/generators/catch_generators.hpp>

#include "support/assertions.h"

namespace tg = tokengraft;

namespace {

at::Tensor covariance_of(const at::Tensor& rows) { return at::cov(rows.to(at::kDouble).t(), 0); }

double largest(const at::Tensor& values) { return values.abs().max().item<double>(); }

}  // namespace

TEST_CASE("streamed moments equal those of the whole table, far from zero too") {
  at::manual_seed(0);
  const auto table = at::randn({30000, 300}) + 1000;
  const auto moments = tg::fit_moments(tg::RowSource::of(table));
  CHECK(largest(moments.mean - table.to(at::kDouble).mean(0)) < 1e-9);
  CHECK(largest(moments.covariance - covariance_of(table)) < 1e-9);
  CHECK(largest(tg::mean_row(tg::RowSource::of(table)) - moments.mean) < 1e-9);
}

TEST_CASE("both ways of drawing have the table's mean and its scaled covariance, though that is singular") {
  const auto method = GENERATE(tg::DrawMethod::mix_rows, tg::DrawMethod::covariance);
  at::manual_seed(1);
  const auto basis = at::randn({3, 6}, at::kDouble);
  basis.select(1, 2).zero_();
  const auto table = at::randn({200, 3}, at::kDouble).mm(basis) + at::arange(6);
  const auto rows = tg::draw_rows(tg::RowSource::of(table), 20000, {.epsilon = 0.25, .method = method});

  const auto expected = covariance_of(table) * 0.25;
  CHECK(largest(rows.mean(0) - table.mean(0)) < 0.04 * std::sqrt(largest(expected)));
  CHECK(largest(covariance_of(rows) - expected) < 0.04 * largest(expected));
  const auto centred = rows - table.mean(0);
  CHECK(largest(centred - centred.mm(at::linalg_pinv(basis)).mm(basis)) < 1e-4);
}

TEST_CASE("a draw depends on all of its seed, and not on how its rows are read") {
  const auto method = GENERATE(tg::DrawMethod::mix_rows, tg::DrawMethod::covariance);
  at::manual_seed(2);
  const auto table = tg::RowSource::of(at::randn({50, 8}));
  const auto draw = [&](std::uint64_t seed) {
    return tg::drawn_rows(table, 600, {.epsilon = 1, .seed = seed, .method = method});
  };
  CHECK(at::equal(draw(7).read(250, 300), draw(7).read(0, 600).slice(0, 250, 550)));
  CHECK_FALSE(at::equal(draw(7).read(0, 1), draw(7 + (1ULL << 40)).read(0, 1)));
}

TEST_CASE("a table with no spread gives its one row, and a NaN is reported by row") {
  const auto method = GENERATE(tg::DrawMethod::mix_rows, tg::DrawMethod::covariance);
  const auto table = at::full({5000, 700}, 0.3);
  CHECK(at::equal(tg::draw_rows(tg::RowSource::of(table), 2, {.epsilon = 1, .method = method}).to(at::kFloat),
                  table.slice(0, 0, 2)));
  table[4321][5] = std::numeric_limits<float>::quiet_NaN();
  CHECK_FAILS(tg::draw_rows(tg::RowSource::of(table), 2, {.method = method}), "Row 4321 holds NaN");
}

TEST_CASE("a few rows are mixed, and many come from the covariance") {
  CHECK(tg::cheapest_method(128256, 2048, 16) == tg::DrawMethod::mix_rows);
  CHECK(tg::cheapest_method(128256, 2048, 5000) == tg::DrawMethod::covariance);
}
