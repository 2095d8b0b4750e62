#include "report/page.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "report/charts.h"
#include "report/style.h"

namespace tokengraft {
namespace {

constexpr char kGeneratorTag[] = R"(<meta name="generator" content="tokengraft report, )";

/// A score's change is a difference, and any other's a percentage.
Html change_of(const Figure& figure) {
  const double before = figure.before;
  const double after = figure.after;
  const double size = figure.is_score ? std::abs(after - before) : 100 * std::abs(after / before - 1);
  if (after == before) return Html(R"(<span class="pill same">same</span>)");
  if (!std::isfinite(size)) return {};
  return Html(R"(<span class="pill )", (after > before) == figure.is_score ? Html("good") : Html("error"), R"(">)",
              after > before ? Html("+") : Html("−"),
              figure.is_score ? with_decimals(size, 3)
                              : with_decimals(size, size < 1 || (size > 99 && size < 100) ? 1 : 0) + '%',
              "</span>");
}

}  // namespace

Html card(const Html& title, const Html& note, const Html& content) {
  return Html("<section><h2>", title, R"(</h2><p class="note">)", note, "</p>", content, "</section>");
}

Html figures_of(const std::vector<Figure>& figures) {
  Html html;
  for (const auto& figure : figures) {
    const int decimals = figure.is_score || std::min(figure.before, figure.after) < 0.1 ? 3 : 2;
    const auto number = [&](double value) {
      return figure.before >= 100 ? with_commas(std::llround(value)) : with_decimals(value, decimals);
    };
    html.add("<section><h2>", figure.name, R"(</h2><div class="figure"><span class="before">)", number(figure.before),
             " →</span><b>", number(figure.after), "</b>", change_of(figure), R"(</div><p class="note">)", figure.note,
             "</p></section>");
  }
  return html.empty() ? html : Html(R"(<div class="row">)", html, "</div>");
}

Html answers_of(const Report& report) {
  if (report.answers.empty()) return {};
  const auto cell = [](const char* column, const std::string& text) {
    Html html(R"(<td dir="auto" title=")", std::string_view(column), R"(">)");
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) html.add(line, "\n");
    return html.add("</td>");
  };
  Html table(R"(<table class="answers"><tr><th>Prompt</th><th>Before</th><th>After</th>)",
             report.references.empty() ? Html() : Html("<th>Reference</th>"), "</tr>");
  for (std::size_t i = 0; i < report.answers.size(); ++i) {
    const auto& [prompt, before, after] = report.answers[i];
    table.add("<tr>", cell("Prompt", prompt), cell("Before", before), cell("After", after),
              i < report.references.size() ? cell("Reference", report.references[i]) : Html(), "</tr>");
  }
  return card(Html("The same prompts"), Html("The likeliest tokens, before and after."), table.add("</table>"));
}

Html curves_of(const Report& report) {
  Html html;
  const auto& best = report.best_step;
  for (const auto& curve : report.curves) {
    html.add(card(Html(curve.name),
                  best ? Html("The dashes mark step ", *best, ", the best by held-out loss.") : Html("By step."),
                  curve_chart(curve, std::ssize(report.losses), best)));
  }
  if (!report.losses.empty())
    html.add(card(Html("Training loss"), Html("At each step, and a running mean."), loss_chart(report.losses, best)));
  return html;
}

std::string whole_page(const std::string& title, const std::string& summary, const Html& verdict, const Html& body) {
  return Html(R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)",
              kGeneratorTag, R"(version 1">
<title>)",
              title, "</title><style>", kReportStyle, R"(</style>
<body><header><div><div class="brand">tokengraft</div><h1>)",
              title, "</h1><p>", summary, "</p></div>", verdict, "</header>\n", body, "</body></html>\n")
      .markup();
}

std::string report_html(const Report& report) {
  return whole_page(report.title, report.summary, {},
                    Html("<main>", figures_of(report.figures), R"(<div class="row">)", curves_of(report), "</div>\n",
                         answers_of(report), "</main>"));
}

bool is_report(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return false;
  std::string start(1024, '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  return start.find(kGeneratorTag) != std::string::npos;
}

}  // namespace tokengraft
