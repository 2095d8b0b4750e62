#include "tokengraft/surgery/report.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/utf8.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "doctor/examination.h"
#include "doctor/row_survey.h"
#include "plan/spelling.h"
#include "report/charts.h"
#include "report/page.h"
#include "report/row_geometry.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

constexpr std::size_t kMaxPoints = 2000;  ///< Of each colour.
constexpr std::size_t kMaxListed = 4096;
constexpr std::size_t kListedOpen = 12;
constexpr std::int64_t kNeighbors = 5;

Ids evenly_from(const Ids& ids, std::size_t count) {
  Ids chosen(std::min(count, ids.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = ids[i * ids.size() / chosen.size()];
  return chosen;
}

/// Shows spaces as dots, and bytes that are no whole character as numbers.
Html visible(std::string_view bytes) {
  Html html;
  while (!bytes.empty()) {
    const auto [code, size] = first_character(bytes);
    const auto character = std::exchange(bytes, bytes.substr(size)).substr(0, size);
    if (code == ' ') {
      html.add("<i>·</i>");
    } else if (code < 0) {
      html.add("<small>", concat(std::hex, std::uppercase, +static_cast<unsigned char>(character[0])), "</small>");
    } else {
      html.add(character);
    }
  }
  return html;
}

/// The tokenizer as it was before its ids from `first` on were appended.
TokenizerSpec without_ids_from(TokenizerSpec spec, std::int64_t first) {
  const Spelling spelling(spec);
  std::erase_if(spec.added_tokens, [&](const AddedToken& token) { return token.id >= first; });
  std::erase_if(spec.vocab, [&](const VocabEntry& entry) { return entry.id >= first; });
  const auto kept = entry_ids(spec);
  std::erase_if(spec.merges, [&](const auto& merge) {
    return !kept.contains(merge.first) || !kept.contains(merge.second) ||
           !kept.contains(spelling.join(merge.first, merge.second));
  });
  return spec;
}

Html verdict_of(const std::vector<Finding>& findings) {
  const std::size_t errors = std::ranges::count(findings, Severity::error, &Finding::severity);
  const auto warnings = findings.size() - errors;
  return Html("<p>",
              errors > 0 ? Html(R"(<span class="pill error">)", count_of(errors, "error"))
                         : Html(R"(<span class="pill good">No errors)"),
              "</span> ",
              warnings > 0 ? Html(R"(<span class="pill warning">)", count_of(warnings, "warning"), "</span>") : Html(),
              "</p>");
}

Html findings_of(const std::vector<Finding>& findings) {
  Html html("<section><h2>Findings</h2>");
  if (findings.empty()) html.add(R"(<p class="note">Every check passed.</p>)");
  for (const auto& finding : findings) {
    const std::string severity = severity_name(finding.severity);
    html.add(R"(<div class="finding"><span class="pill )", severity, R"(">)", severity, "</span><div><code>",
             finding.code, "</code><p>", finding.message, R"(</p><p class="note">)", finding.remedy,
             finding.fix ? Html(" <code>doctor --fix</code> mends this.") : Html(), "</p></div></div>");
  }
  return html.add("</section>");
}

/// The parts of the page that show the model itself. Each is empty if the model lacks what it needs.
class ModelViews {
 public:
  ModelViews(const Checkpoint& model, const Report& report) : exam_(model, {.hints = report.hints}) {
    exam_.attempt("The record of new ids", [&] { new_ = report.new_ids ? *report.new_ids : recorded_new_ids(model); });
    if (exam_.spec != nullptr) spelling_.emplace(*exam_.spec);
    if (new_.empty() && exam_.spec != nullptr) {
      kind_ = "added";
      for (const auto& token : exam_.spec->added_tokens) new_.push_back(token.id);
    }
    const auto rows = exam_.spec != nullptr ? std::min(exam_.rows, std::ssize(exam_.tokens)) : exam_.rows;
    std::erase_if(new_, [&](std::int64_t id) { return id < 0 || id >= rows; });
    std::ranges::sort(new_);
    for (std::int64_t id = 0; id < rows; ++id) {
      if (!is_new(id)) old_.push_back(id);
    }
    if (rows < 2) return;
    table_ = model.tensor(exam_.input->name).rows(0, rows);
    survey_.emplace(table_.row_source());
  }

  [[nodiscard]] std::string outline() const {
    if (!exam_.input) return "";
    const auto& table = exam_.model.tensor(exam_.input->name);
    return concat(with_commas(std::ssize(exam_.tokens)), " tokens, and a table of ", with_commas(exam_.rows), " × ",
                  with_commas(table.shape()[1]), " in ", dtype_name(table.dtype()), ".");
  }

  Html sentence(std::string text) {
    const auto* tokenizer = exam_.tokenizer();
    if (tokenizer == nullptr) return {};
    if (text.empty()) {
      text = "A tokenizer cuts every sentence into pieces, in 2 languages or in many: naïve, Ελλάδα, 東京.";
      for (const auto id : evenly_from(new_, 4)) {
        if (const auto bytes = bytes_of(id); is_utf8(bytes)) text += (bytes.starts_with(' ') ? "" : " ") + bytes;
      }
    }
    Html lines;
    const bool appended = kind_ == "new" && !old_.empty() && !new_.empty() && new_.front() > old_.back();
    exam_.attempt("The old tokenizer", [&] {
      if (appended) lines = line("Before", Tokenizer(without_ids_from(*exam_.spec, new_.front())), text);
    });
    exam_.attempt("The sample", [&] { lines.add(line(lines.empty() ? "Now" : "After", *tokenizer, text)); });
    return Html("<section><h2>How the tokenizer cuts a sentence", key(), "</h2>", lines, "</section>");
  }

  [[nodiscard]] Html norms() const {
    if (!survey_) return {};
    const auto of = [all = survey_->norms().const_data_ptr<double>()](const Ids& ids) {
      std::vector<double> values;
      for (const auto id : ids) values.push_back(all[id]);
      return values;
    };
    return card(Html("Row norms", key()), Html("Each group is scaled to its own peak."),
                norm_chart(of(old_), of(new_)));
  }

  [[nodiscard]] Html projection() const {
    if (!survey_) return {};
    auto ids = evenly_from(old_, kMaxPoints);
    for (const auto id : evenly_from(new_, kMaxPoints)) ids.push_back(id);
    const auto projected = project_rows(table_, survey_->mean(), ids);
    const auto places = projected.accessor<double, 2>();
    std::vector<Point> old_points;
    std::vector<Point> new_points;
    for (std::int64_t i = 0; i < std::ssize(ids); ++i)
      (is_new(ids[i]) ? new_points : old_points).push_back({places[i][0], places[i][1], Html(bytes_of(ids[i]))});
    return card(Html("Where the rows lie", key()),
                Html("Two principal components of ", with_commas(std::ssize(ids)), " rows."),
                scatter_chart(old_points, new_points));
  }

  [[nodiscard]] Html neighbors() const {
    if (!survey_ || new_.empty()) return {};
    // The first few on show come from all over the list, since a BPE's first merges are mere syllables.
    const auto listed = evenly_from(new_, kMaxListed);
    const auto nearest = nearest_rows(table_, survey_->mean(), listed, kNeighbors);
    const auto ids = nearest.ids.accessor<std::int64_t, 2>();
    const auto cosines = nearest.cosines.accessor<float, 2>();
    const auto table_of = [&](std::size_t count) {
      Html html("<table>");
      for (std::size_t row = 0; row < count; ++row) {
        const auto i = static_cast<std::int64_t>(row * listed.size() / count);
        html.add("<tr><td>", listed[i], "<td><b>", chip(listed[i]), "</b>");
        for (std::int64_t k = 0; k < ids.size(1); ++k)
          html.add("<td>", chip(ids[i][k]), "<sub>", with_decimals(cosines[i][k], 2), "</sub>");
      }
      return html.add("</table>");
    };
    auto content = table_of(std::min(kListedOpen, listed.size()));
    if (listed.size() > kListedOpen) {
      content.add("<details><summary>",
                  listed.size() == new_.size() ? Html("All ") : Html(with_commas(std::ssize(listed)), " of the "),
                  with_commas(std::ssize(new_)), " ", kind_, " tokens</summary>", table_of(listed.size()),
                  "</details>");
    }
    return card(Html("Neighbours of the ", kind_, " tokens", key()),
                Html("The nearest rows of the input table, by the cosine of their differences from its mean."),
                content);
  }

 private:
  [[nodiscard]] bool is_new(std::int64_t id) const { return std::ranges::binary_search(new_, id); }

  [[nodiscard]] std::string bytes_of(std::int64_t id) const {
    if (!exam_.has_token(id)) return concat("id ", id);
    return exam_.is_added(id) ? exam_.tokens[id] : spelling_->bytes_of(exam_.tokens[id]);
  }

  [[nodiscard]] Html chip(std::int64_t id) const {
    return Html(is_new(id) ? Html(R"(<span class="t new">)") : Html(R"(<span class="t">)"), visible(bytes_of(id)),
                "</span>");
  }

  [[nodiscard]] Html key() const {
    if (new_.empty()) return {};
    return Html(R"(<span class="note"><span class="key">)", kind_ == "new" ? Html("old") : Html("ordinary"),
                R"(</span><span class="key new">)", kind_, "</span></span>");
  }

  [[nodiscard]] Html line(std::string_view label, const Tokenizer& tokenizer, const std::string& text) const {
    const auto ids = tokenizer.encode(text, {.add_special_tokens = false});
    Html html(R"(<div class="line"><p><b>)", label, R"(</b><span class="note">)", count_of(ids.size(), "token"),
              R"(</span></p><div class="tokens" dir="auto">)");
    for (const auto id : ids) html.add(chip(id));
    return html.add("</div></div>");
  }

  Examination exam_;
  std::optional<Spelling> spelling_;
  std::string kind_ = "new";
  Ids new_;
  Ids old_;
  LazyTensor table_;  ///< Without padding.
  std::optional<RowSurvey> survey_;
};

}  // namespace

std::string report_html(const Checkpoint& model, const Report& report) {
  require_utf8(report.sample, "The report's sample text");
  ModelViews views(model, report);
  auto page = figures_of(report.figures);

  // Findings lead unless there are results to show and nothing is wrong with them.
  const bool findings_first = report.figures.empty() || has_error(report.findings);
  if (findings_first) page.add(findings_of(report.findings));
  page.add(views.sentence(report.sample), answers_of(report), "\n", R"(<div class="row">)");
  page.add(curves_of(report), views.norms(), views.projection(), "</div>\n", views.neighbors());
  if (!findings_first) page.add(findings_of(report.findings));
  return whole_page(report.title.empty() ? model.name : report.title,
                    report.summary.empty() ? views.outline() : report.summary, verdict_of(report.findings), page);
}

}  // namespace tokengraft
