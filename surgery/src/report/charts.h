#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tokengraft/surgery/report.h"

#include "report/html.h"

// Inline SVG, coloured by the page's classes "old" and "new". Values that are not finite are left out.

namespace tokengraft {

/// Each step's loss, and a running mean.
Html loss_chart(std::span<const double> losses, std::optional<std::int64_t> best_step);

/// In a run of so many steps.
Html curve_chart(const Curve& curve, std::int64_t steps, std::optional<std::int64_t> best_step);

/// Two histograms, each scaled to its own tallest bar.
Html norm_chart(std::span<const double> old_norms, std::span<const double> new_norms);

struct Point {
  double x = 0;
  double y = 0;
  Html label;  ///< Shown on hovering, for a new point.
};

Html scatter_chart(const std::vector<Point>& old_points, const std::vector<Point>& new_points);

}  // namespace tokengraft
