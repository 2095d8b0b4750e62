#pragma once

#include "tokengraft/surgery/report.h"

#include "report/html.h"

// The parts of a page that need no model. Each is empty if the report has nothing for it.

namespace tokengraft {

Html card(const Html& title, const Html& note, const Html& content);
Html figures_of(const std::vector<Figure>& figures);
Html answers_of(const Report& report);

/// A card for the training loss, and one for each curve.
Html curves_of(const Report& report);

std::string whole_page(const std::string& title, const std::string& summary, const Html& verdict, const Html& body);

}  // namespace tokengraft
