#include "tokengraft/surgery/doctor.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/surgery/report.h"
#include "tokengraft/train/adapter_doctor.h"
#include "tokengraft/train/train.h"

#include "model_flags.h"
#include "output_flags.h"
#include "spelling.h"
#include "table_flags.h"

namespace tokengraft::cli {
namespace {

class Doctor final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--adapter", &adapter_, "Check this adapter too, and the model as the adapter changes it");
    flags.add("--draft-for", &target_, "Also check that it can draft for this model, in llama.cpp and transformers");
    flags.add("--fix", &fix_, "Apply the safe fixes, and write the result to -o");
    output_.declare(flags, "With --fix: the model folder to write, or OUT.gguf for a GGUF file", false);
    flags.add("--quick", &options_.quick, "Check only sizes and special ids, and read no weights");
    flags.add("--report", &report_file_, "Also write an HTML report to this file");
    flags.add("--text", &report_.sample, "The sentence that the report tokenizes");
    tables_.declare(flags);
  }

  Checkpoint open() {
    if (const auto base = adapter_ ? std::nullopt : named_base(model_.source))
      adapter_ = std::exchange(model_.source, *base);
    auto model = model_.open();
    if (adapter_) model.other_sources.emplace_back(*adapter_);
    if (target_) {
      options_.draft_for = Checkpoint::open(*target_, {.weights = false});
      model.other_sources.push_back(options_.draft_for->path);
    }
    return model;
  }

  Result run() override {
    if (fix_ == output_.path.empty()) fail(ErrorKind::usage, "--fix and -o OUT go together: MODEL is never changed.");
    report_.hints = options_.hints = tables_.hints();
    auto model = open();
    const auto sources = model.sources();
    if (report_file_) require_file_name(*report_file_, {".html", ".htm"});
    if (report_file_) check_target(*report_file_, output_.write_options(), sources);

    Result result;
    auto& findings = report_.findings;
    if (fix_) {
      check_target(output_.path, model, output_.save_options());
      auto repaired = repair(model, options_);
      save(repaired.model, output_.path, output_.save_options());
      result.json["fixed"] = json_of(repaired.fixed);
      for (const auto& finding : repaired.fixed)
        result.text += concat("fixed [", finding.code, "] ", finding.message, '\n');
      result.text += concat("Wrote ", printable(output_.path), ".\n");
      findings = std::move(repaired.remaining);
      model = Checkpoint::open(output_.path);
    } else if (!adapter_) {
      findings = doctor(model, options_);
    }
    if (adapter_) {
      auto diagnosis = doctor_adapter(model, *adapter_, options_);
      findings = std::move(diagnosis.findings);
      model = std::move(diagnosis.model);
      report_.title = concat(model.name, " with ", *adapter_);
      if (!diagnosis.trained_ids.empty()) report_.new_ids = diagnosis.trained_ids;
      if (report_file_) report_.losses = logged_losses(*adapter_);
    }
    for (auto& finding : findings) finding.message = with_flags(finding.message);
    result.json["findings"] = json_of(findings);
    result.text += text_of(findings);
    result.exit_code = has_error(findings) ? 1 : 0;
    if (report_file_) {
      save_file(Bytes::of_text(report_html(model, report_)), *report_file_, output_.write_options(), sources);
      result.text += concat("Wrote ", printable(*report_file_), ".\n");
    }
    return result;
  }

  ModelFlags model_;
  std::optional<std::string> adapter_;
  std::optional<std::string> target_;
  bool fix_ = false;
  OutputFlags output_;
  std::optional<std::string> report_file_;
  Report report_;
  TableFlags tables_;
  DoctorOptions options_;
};

const Registration<Doctor> doctor_command("doctor", "Check a model or an adapter; exits with 1 if it finds an error");

}  // namespace
}  // namespace tokengraft::cli
