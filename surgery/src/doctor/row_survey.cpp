#include "doctor/row_survey.h"

#include <algorithm>
#include <array>
#include <map>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/io/row_blocks.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kSketchWidth = 48;

/// Llama 3's unused rows have 1e-21 of the usual norm, and the shortest trained rows over 1e-2.
constexpr double kZeroNorm = 1e-4;

double median_where(const at::Tensor& values, const at::Tensor& mask) {
  const auto chosen = values.masked_select(mask);
  return chosen.numel() == 0 ? 0 : chosen.median().item<double>();
}

template <std::size_t Width>
float squared_distance(const float* a, const float* b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < Width; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

/// The first row of a group, with the start of its sketch at hand.
struct Founder {
  std::array<float, 8> start;
  std::size_t group;
};

}  // namespace

RowSurvey::RowSurvey(const RowSource& table)
    : norms_(at::empty({table.rows}, at::kDouble)),
      mean_(at::zeros({table.width}, at::kDouble)),
      sketch_(at::empty({table.rows, kSketchWidth}, at::kFloat)) {
  const auto projection = at::randn({table.width, kSketchWidth}, at::detail::createCPUGenerator(0), at::kFloat);
  for_each_row_block(table, at::kFloat, [&](std::int64_t begin, at::Tensor block) {
    const auto count = block.size(0);
    const auto norms = block.norm(2, 1);
    norms_.narrow(0, begin, count).copy_(norms);
    if (const auto finite = norms.isfinite(); !finite.all().item<bool>()) block = block.where(finite.unsqueeze(1), 0);
    mean_ += block.sum(0);
    sketch_.narrow(0, begin, count).copy_(block.mm(projection));
  });
  const auto finite = norms_.isfinite();
  usable_ = finite & (norms_ > kZeroNorm * median_where(norms_, finite & (norms_ > 0)));
  mean_ /= usable_.sum().clamp_min(1);
  sketch_ -= mean_.to(at::kFloat).matmul(projection);
  if (const auto spread = median_where(sketch_.norm(2, 1), usable_); spread > 0) sketch_ /= spread;
}

std::vector<std::int64_t> RowSurvey::not_finite() const { return ids_where(~norms_.isfinite()); }

std::vector<std::int64_t> RowSurvey::zero() const { return ids_where(norms_.isfinite() & ~usable_); }

std::vector<std::int64_t> RowSurvey::near_mean(double distance) const {
  return ids_where(usable_ & (sketch_.norm(2, 1) <= distance));
}

std::vector<std::vector<std::int64_t>> RowSurvey::clusters(double distance, std::size_t size) const {
  const auto row = [data = sketch_.const_data_ptr<float>()](std::int64_t id) { return data + id * kSketchWidth; };
  auto order = ids_where(usable_);
  std::ranges::stable_sort(order, {}, [&](std::int64_t id) { return row(id)[0]; });

  // A row joins a group whose founder is near. Rows at `distance` differ in one coordinate by about distance / sqrt(k),
  // so only founders within three times that in the first two are looked at: by order in one, by strip in the other.
  const auto reach = static_cast<float>(3 * distance / std::sqrt(kSketchWidth));
  const auto limit = static_cast<float>(distance * distance);
  std::vector<std::vector<std::int64_t>> groups;
  std::map<std::int64_t, std::vector<Founder>> strips;
  const auto group_for = [&](const float* here) {
    const std::int64_t strip = std::llround(here[1] / reach);
    for (const auto near : {strip, strip - 1, strip + 1}) {
      const auto& founders = strips[near];
      for (auto other = founders.rbegin(); other != founders.rend() && here[0] - other->start[0] <= reach; ++other) {
        if (squared_distance<8>(here, other->start.data()) <= limit &&
            squared_distance<kSketchWidth>(here, row(groups[other->group].front())) <= limit)
          return other->group;
      }
    }
    std::copy_n(here, 8, strips[strip].emplace_back(Founder{{}, groups.size()}).start.begin());
    groups.emplace_back();
    return groups.size() - 1;
  };
  for (const auto id : order) {
    const auto group = group_for(row(id));
    groups[group].push_back(id);
  }
  std::erase_if(groups, [&](const auto& group) { return group.size() < size; });
  for (auto& group : groups) std::ranges::sort(group);
  std::ranges::sort(groups);
  return groups;
}

}  // namespace tokengraft
