#pragma once

#include <span>
#include <vector>

#include "report/html.h"

// Inline SVG, coloured by the page's classes "old" and "new". Values that are not finite are left out.

namespace tokengraft {

/// Each step's loss, and a running mean.
Html loss_chart(std::span<const double> losses);

/// Two histograms, each scaled to its own tallest bar.
Html norm_chart(std::span<const double> old_norms, std::span<const double> new_norms);

struct Point {
  double x = 0;
  double y = 0;
  Html label;  ///< Shown on hovering, for a new point.
};

Html scatter_chart(const std::vector<Point>& old_points, const std::vector<Point>& new_points);

}  // namespace tokengraft
