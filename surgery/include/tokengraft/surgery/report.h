#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tokengraft/surgery/doctor.h"

namespace tokengraft {

/// A measurement before and after a change.
struct Figure {
  std::string name;
  double before = 0;
  double after = 0;
  std::string note;
  bool is_score = false;  ///< It is at most 1, and higher is better. Otherwise lower is.
};

/// A measurement at some of the steps of a run.
struct Curve {
  std::string name;
  std::vector<std::pair<std::int64_t, double>> points;  ///< By rising step.
};

/// What a report shows besides the model's own rows and tokens. A part that is empty is left out.
struct Report {
  std::string title;
  std::string summary;
  std::vector<Figure> figures;
  std::vector<Finding> findings;
  std::vector<double> losses;  ///< One for each training step.
  std::string sample;          ///< The text to tokenize. By default an English sentence and some of the new tokens.
  /// The tokens to set apart. By default those that edits recorded, else the tokenizer's added tokens.
  std::optional<std::vector<std::int64_t>> new_ids;
  TableHints hints;
  std::vector<std::array<std::string, 3>> answers;  ///< A prompt, and what the model wrote before and after.
  std::vector<std::string> references;              ///< For each of those, what it should have written.
  std::vector<Curve> curves;
  std::optional<std::int64_t> best_step;  ///< Marked in every curve.
};

/// One HTML page with no script and no link to anything. It streams the input table.
std::string report_html(const Checkpoint& model, const Report& report);

/// The same without a model's rows, tokens and findings.
std::string report_html(const Report& report);

/// Whether the file is such a page.
bool is_report(const std::filesystem::path& file);

}  // namespace tokengraft
