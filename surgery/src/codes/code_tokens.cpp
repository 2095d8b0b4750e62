#include "codes/code_tokens.h"

#include <span>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// Rising.
at::Tensor numbers_in_use(const Codes& codes, std::int64_t level) {
  return std::get<0>(at::_unique(codes.codes.select(1, level), /*sorted=*/true));
}

/// Around the origin, at a usual length of 1. A few that lie far out neither crowd the rest together nor stay far out.
at::Tensor evenly_spread(const at::Tensor& points) {
  const auto wide = points.to(at::kDouble);
  const auto centred = wide - wide.quantile(0.5, 0);
  const auto lengths = centred.norm(2, 1, /*keepdim=*/true);
  const auto apart = lengths.masked_select(lengths > 0);
  return (apart.numel() == 0 ? centred : centred / at::maximum(apart.median(), lengths / 2)).to(at::kFloat);
}

}  // namespace

std::string level_name(std::int64_t level) { return {static_cast<char>('a' + level)}; }

std::string code_token(std::int64_t level, std::int64_t number) {
  return '<' + level_name(level) + '_' + std::to_string(number) + '>';
}

void require_valid_codes(const Codes& codes) {
  const auto levels = std::ssize(codes.centroids);
  if (levels < 1 || levels > kMostCodeLevels)
    fail(ErrorKind::usage, "Codes need centroids for 1 to ", kMostCodeLevels, " levels, and these have ", levels, ".");
  const auto& numbers = codes.codes;
  if (!numbers.defined() || !numbers.is_cpu() || numbers.scalar_type() != at::kLong || numbers.dim() != 2 ||
      numbers.numel() == 0 || numbers.min().item<std::int64_t>() < 0)
    fail(ErrorKind::usage, "Codes must be a matrix of 64-bit integers from 0 up, on the CPU.");
  if (numbers.size(1) != levels && numbers.size(1) != levels + 1)
    fail(ErrorKind::mismatch, "The codes have ", numbers.size(1), " numbers each, but there are centroids for ", levels,
         " levels.");
  for (std::int64_t level = 0; level < levels; ++level) {
    const auto& centroids = codes.centroids[level];
    if (!centroids.is_cpu() || centroids.scalar_type() != at::kFloat || centroids.dim() != 2 ||
        centroids.numel() == 0 || centroids.size(1) != codes.centroids.front().size(1) ||
        !centroids.isfinite().all().item<bool>())
      fail(ErrorKind::damaged, "The centroids of level ", level_name(level),
           " must be a matrix of finite f32 numbers, as wide as those of the other levels.");
    if (const auto last = numbers.select(1, level).max().item<std::int64_t>(); last >= centroids.size(0))
      fail(ErrorKind::mismatch, "A code has ", code_token(level, last), ", but that level has only ", centroids.size(0),
           " centroids.");
  }
}

std::vector<std::string> Codes::texts() const {
  require_valid_codes(*this);
  const auto numbers = codes.accessor<std::int64_t, 2>();
  std::vector<std::string> all(numbers.size(0));
  for (std::int64_t item = 0; item < numbers.size(0); ++item) {
    for (std::int64_t level = 0; level < numbers.size(1); ++level) all[item] += code_token(level, numbers[item][level]);
  }
  return all;
}

std::vector<std::string> Codes::tokens() const {
  require_valid_codes(*this);
  std::vector<std::string> all;
  for (std::int64_t level = 0; level < codes.size(1); ++level) {
    const auto numbers = numbers_in_use(*this, level);
    for (const auto number : std::span(numbers.const_data_ptr<std::int64_t>(), numbers.numel()))
      all.push_back(code_token(level, number));
  }
  return all;
}

at::Tensor code_layout(const Codes& codes, std::uint64_t seed) {
  // What a level's tokens share lets training raise them all at once, where one of them is due.
  constexpr double kLevelOffset = 0.5;
  const auto levels = codes.codes.size(1);
  const auto offsets = at::eye(levels, at::kFloat) * kLevelOffset;
  std::vector<at::Tensor> rows;
  for (std::int64_t level = 0; level < levels; ++level) {
    const auto numbers = numbers_in_use(codes, level);
    const auto points = level < std::ssize(codes.centroids)
                            ? codes.centroids[level].detach().index_select(0, numbers)
                            : at::randn({numbers.size(0), codes.centroids.front().size(1)},
                                        at::detail::createCPUGenerator(seed + 1), at::kFloat);
    rows.push_back(at::cat({evenly_spread(points), offsets[level].expand({numbers.size(0), levels})}, 1));
  }
  return at::cat(rows);
}

}  // namespace tokengraft
