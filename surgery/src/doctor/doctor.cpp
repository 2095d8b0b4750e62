#include "tokengraft/surgery/doctor.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/trial.h"
#include "tokengraft/io/model_card.h"

#include "doctor/checks.h"

namespace tokengraft {
namespace {

struct Check {
  const char* subject;
  void (*run)(Examination&);
  bool quick = false;
};

/// In the order in which their fixes must apply: ids before what refers to them, rows before new ones are fitted.
constexpr auto kChecks = std::to_array<Check>({
    {"The added tokens", check_added_ids},
    {"The added tokens", check_shared_ids, true},
    {"The files", check_marks, true},
    {"The tokenizer's special ids", check_pipeline_ids, true},
    {"The files beside the tokenizer", check_side_files},
    {"The other copies of the weights", check_weight_copies},
    {"The tables", check_table_sizes, true},
    {"The tie", check_tie},
    {"The special ids", check_special_ids, true},
    {"The end token", check_end_token, true},
    {"The rows", check_rows},
    {"The head", check_swamping},
    {"The tables", check_ids_have_rows, true},
    {"The merges", check_reachable},
    {"The added tokens", check_round_trip},
    {"The chat template", check_chat_markers},
    {"The weights", check_other_weights},
});

void run(const Check& check, Examination& exam) {
  if (check.quick || !exam.options.quick) exam.attempt(check.subject, [&] { check.run(exam); });
}

std::vector<Finding> run_all(Examination exam) {
  for (const auto& check : kChecks) run(check, exam);
  if (exam.options.draft_for) check_draft(exam, *exam.options.draft_for);
  std::ranges::stable_sort(exam.findings, {}, &Finding::severity);
  return std::move(exam.findings);
}

/// `model` after the finding's fix; nothing, with a warning, if another fault stands in the way.
std::optional<Checkpoint> with_fix(Checkpoint model, const Finding& finding) {
  const auto refusal = refusal_of([&] { finding.fix(model); });
  if (refusal) warn(concat("Could not fix ", finding.code, ". ", *refusal));
  return refusal ? std::nullopt : std::optional(std::move(model));
}

}  // namespace

std::vector<Finding> doctor(const Checkpoint& model, const DoctorOptions& options) { return run_all({model, options}); }

std::vector<Finding> quick_findings(const Checkpoint& model, const TableHints& hints, const TokenizerSpec* known) {
  auto findings = run_all({model, {.quick = true, .hints = hints}, known});
  std::erase_if(findings, [](const Finding& finding) {
    return finding.code == "not-checked" || finding.code == "byte-order-mark";
  });
  return findings;
}

Repair repair(const Checkpoint& model, const DoctorOptions& options) {
  Examination exam(model, options);
  std::vector<Finding> fixed;
  std::set<std::string> tried;
  // One fix at a time, as each changes what the next must see.
  for (auto check = kChecks.begin(); check != kChecks.end();) {
    exam.findings.clear();
    run(*check, exam);
    const auto next = std::ranges::find_if(
        exam.findings, [&](const Finding& finding) { return finding.fix && tried.insert(finding.message).second; });
    if (next == exam.findings.end()) {
      ++check;
    } else if (auto mended = with_fix(exam.model, *next)) {
      fixed.push_back(*next);
      exam = Examination(std::move(*mended), options);
    }
  }
  Repair result{std::move(exam.model), std::move(fixed)};
  result.remaining = doctor(result.model, options);
  for (auto& finding : result.remaining) {
    std::erase_if(result.fixed, [&](const Finding& done) { return done.message == finding.message; });
    finding.fix = nullptr;
  }
  std::set<std::string> codes;
  for (const auto& finding : result.fixed) codes.insert(finding.code);
  std::string listed;
  for (const auto& code : codes) listed += (listed.empty() ? "" : ", ") + markdown_code(code);
  if (!listed.empty()) record_step(result.model, model, concat("Repaired what `doctor` found: ", listed, "."));
  return result;
}

bool has_error(const std::vector<Finding>& findings) {
  return std::ranges::count(findings, Severity::error, &Finding::severity) > 0;
}

const char* severity_name(Severity severity) { return severity == Severity::error ? "error" : "warning"; }

}  // namespace tokengraft
