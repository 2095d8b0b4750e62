#include "report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tokengraft {
namespace {

constexpr double kWidth = 360;
constexpr double kHeight = 230;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 22;
constexpr double kRight = kWidth - 12;
constexpr double kMargin = 12;

/// Maps values to a stretch of the drawing.
struct Axis {
  double low = 0;
  double high = 1;
  double from = 0;
  double to = 1;

  /// Covers the finite `values`, with a little room.
  static Axis over(std::vector<double> values, double from, double to) {
    std::erase_if(values, [](double value) { return !std::isfinite(value); });
    if (values.empty()) return {0, 1, from, to};
    const auto [low, high] = std::ranges::minmax(values);
    const double room = high > low ? (high - low) * 0.03 : std::max(std::abs(low) * 0.05, 1e-3);
    return {low - room, high + room, from, to};
  }

  double operator()(double value) const { return from + (value - low) / (high - low) * (to - from); }

  /// About five round values, with their labels.
  [[nodiscard]] std::vector<std::pair<double, std::string>> ticks(double least_step = 0) const {
    const double rough = std::max((high - low) / 6, least_step);
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    const double step = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    const int decimals = std::clamp(static_cast<int>(-std::floor(std::log10(step) + 1e-9)), 0, 6);
    std::vector<std::pair<double, std::string>> marks;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(low / step) + i) * step;
      if (value <= high) marks.emplace_back((*this)(value), with_decimals(value + 0.0, decimals));
    }
    return marks;
  }
};

Html drawing(std::string_view description, const Html& content) {
  return Html(R"(<svg role="img" viewBox="0 0 )", kWidth, " ", kHeight, R"(" aria-label=")", description, R"(">)",
              content, "</svg>");
}

Html bottom_axis(const Axis& x, double least_step = 0) {
  Html html(R"(<path class="axis" d="M)", x.from, " ", kBottom, "H", x.to, R"("/>)");
  for (const auto& [at, label] : x.ticks(least_step))
    html.add(R"(<text text-anchor="middle" x=")", at, R"(" y=")", kHeight - 6, R"(">)", label, "</text>");
  return html;
}

/// Through the means of `values` over windows of `reach` to either side, at a few hundred places at most.
Html curve(std::span<const double> values, std::ptrdiff_t reach, const Axis& x, const Axis& y) {
  Html points;
  const auto count = std::ssize(values);
  const auto places = std::min<std::ptrdiff_t>(count, 400);
  for (std::ptrdiff_t place = 0; place < places; ++place) {
    const auto i = place * (count - 1) / std::max<std::ptrdiff_t>(1, places - 1);
    const auto before = std::min(reach, i);  // The window narrows at the start, where the loss falls fast.
    const auto window = values.subspan(i - before, before + 1 + std::min(before, count - 1 - i));
    const double mean = std::accumulate(window.begin(), window.end(), 0.0) / static_cast<double>(window.size());
    if (std::isfinite(mean)) points.add(x(static_cast<double>(i + 1)), ",", y(mean), " ");
  }
  return points;
}

Html bars(std::span<const double> values, const Axis& x) {
  std::array<double, 56> counts{};
  const double width = (x.to - x.from) / counts.size();
  for (const double value : values) {
    if (std::isfinite(value))
      ++counts[static_cast<std::size_t>(std::clamp((x(value) - x.from) / width, 0.0, counts.size() - 1.0))];
  }
  const double tallest = std::ranges::max(counts);
  Html path;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    const double height = std::max(1.5, counts[i] / tallest * (kBottom - kTop));  // A lone outlier stays visible.
    path.add("M", x.from + static_cast<double>(i) * width, " ", kBottom, "v", -height, "h", width - 1, "v", height,
             "z");
  }
  return path;
}

Axis step_axis(std::int64_t steps) { return {0, static_cast<double>(std::max<std::int64_t>(steps, 1)), 44, kRight}; }

/// The axes of a chart over the steps, and a line at the best one.
Html step_grid(const Axis& x, const Axis& y, std::optional<std::int64_t> best_step) {
  auto html = bottom_axis(x, 1);
  for (const auto& [at, label] : y.ticks()) {
    html.add(R"(<path class="grid" d="M)", x.from, " ", at, "H", x.to, R"("/><text text-anchor="end" x=")", x.from - 6,
             R"(" y=")", at + 4, R"(">)", label, "</text>");
  }
  if (best_step)
    html.add(R"(<path class="best" d="M)", x(static_cast<double>(*best_step)), " ", kTop, "V", kBottom, R"("/>)");
  return html;
}

}  // namespace

Html loss_chart(std::span<const double> losses, std::optional<std::int64_t> best_step) {
  const auto x = step_axis(std::ssize(losses));
  const auto y = Axis::over({losses.begin(), losses.end()}, kBottom, kTop);
  return drawing(
      "The training loss at each step",
      Html(step_grid(x, y, best_step), R"(<polyline class="steps" points=")", curve(losses, 0, x, y),
           R"("/><polyline class="trend" points=")", curve(losses, std::ssize(losses) / 30, x, y), R"("/>)"));
}

Html curve_chart(const Curve& curve, std::int64_t steps, std::optional<std::int64_t> best_step) {
  constexpr std::size_t kMostDots = 50;
  std::vector<double> values;
  for (const auto& point : curve.points) values.push_back(point.second);
  const auto x = step_axis(std::max(steps, curve.points.empty() ? 0 : curve.points.back().first));
  const auto y = Axis::over(std::move(values), kBottom, kTop);
  Html line;
  Html dots;
  for (const auto& [step, value] : curve.points) {
    if (!std::isfinite(value)) continue;
    const double across = x(static_cast<double>(step));
    line.add(across, ",", y(value), " ");
    if (step != best_step && curve.points.size() > kMostDots) continue;
    dots.add(R"(<circle cx=")", across, R"(" cy=")", y(value), R"(" r=")", step == best_step ? 5.0 : 2.5,
             R"("><title>Step )", step, ": ", with_decimals(value, 4), "</title></circle>");
  }
  return drawing(curve.name + " over the steps", Html(step_grid(x, y, best_step), R"(<polyline points=")", line,
                                                      R"("/><g class="marks">)", dots, "</g>"));
}

Html norm_chart(std::span<const double> old_norms, std::span<const double> new_norms) {
  std::vector all(old_norms.begin(), old_norms.end());
  all.insert(all.end(), new_norms.begin(), new_norms.end());
  const auto x = Axis::over(std::move(all), kMargin, kRight);
  return drawing("Histograms of the norms of the rows",
                 Html(R"(<path class="old" d=")", bars(old_norms, x), R"("/><path class="new" d=")", bars(new_norms, x),
                      R"("/>)", bottom_axis(x)));
}

Html scatter_chart(const std::vector<Point>& old_points, const std::vector<Point>& new_points) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const auto* points : {&old_points, &new_points}) {
    for (const auto& point : *points) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  }
  const auto x = Axis::over(std::move(xs), kMargin, kRight);
  const auto y = Axis::over(std::move(ys), kHeight - kTop, kTop);
  const auto dot = [&](const Point& point, double radius) {
    return Html(R"(<circle cx=")", x(point.x), R"(" cy=")", y(point.y), R"(" r=")", radius, R"(")");
  };
  Html html(R"(<g class="old dots">)");
  for (const auto& point : old_points) html.add(dot(point, 1.4), "/>");
  html.add(R"(</g><g class="new dots">)");
  for (const auto& point : new_points)
    html.add(dot(point, new_points.size() > 200 ? 1.4 : 3.5), "><title>", point.label, "</title></circle>");
  return drawing("The rows in the plane of their two principal components", html.add("</g>"));
}

}  // namespace tokengraft
