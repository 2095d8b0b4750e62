#include "tokengraft/train/adapter_doctor.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/loaded_names.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/tri_info.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "folder/is_there.h"
#include "merge/merger.h"
#include "peft/peft_config.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

Ids without(Ids ids, const Ids& others) {
  const std::set<std::int64_t> dropped(others.begin(), others.end());
  std::erase_if(ids, [&](std::int64_t id) { return dropped.contains(id); });
  return ids;
}

bool check_finite(const AdapterFiles& adapter, std::vector<Finding>& findings) {
  const auto bad = std::ranges::find_if(adapter.tensors, [](const auto& item) {
    if (!is_plain_float(item.second.dtype())) return false;
    const auto [least, greatest] = value_range(item.second);
    return !std::isfinite(least + greatest);
  });
  if (bad == adapter.tensors.end()) return true;
  findings.push_back({"adapter-non-finite", Severity::error,
                      concat("The adapter's ", in_quotes(bad->first), " holds NaN or infinity."),
                      "Training diverged. Go back to an earlier checkpoint, and lower the learning rate."});
  return false;
}

void check_what_trained(const Checkpoint& base, const BaseTables& tables, const StoredWeights& stored,
                        std::vector<Finding>& findings) {
  if (!stored.factors.empty() && std::ranges::all_of(stored.factors, [](const auto& item) {
        return value_range(item.second.on_table ? item.second.a : item.second.b) == std::pair(0.0, 0.0);
      })) {
    findings.push_back({"adapter-untrained", Severity::warning, "Every lora_B is zero, so the LoRA changes nothing.",
                        "It was saved before its first step, or no gradient reached it. Train it again."});
  }
  if (tables.tied && !stored.tied) {
    findings.push_back(
        {"adapter-breaks-tie", Severity::warning,
         "The model's head is tied, but the adapter gives the table and the head different rows. A merge "
         "that keeps the tie loses one of them.",
         "Merge with 'tokengraft merge', which stores both."});
  } else if (const auto ids = without(stored.table.ids, stored.head.ids); !ids.empty() && !stored.table.frozen) {
    findings.push_back(
        {"adapter-skips-head", Severity::warning,
         concat("The adapter trains ", ids.size(), " of the input table's rows but not the untied head's, ",
                "so the model learns to read those tokens and not to write them."),
         "Train both: 'tokengraft train --rows' does, and PEFT if the head is named too.", ids});
  }
  if (!stored.head.ids.empty() && std::ssize(stored.head.ids) < tables.rows &&
      find_tables(base).find(TableRole::bias) != nullptr) {
    findings.push_back({"adapter-head-bias", Severity::warning,
                        "The head has a bias, which PEFT 0.18 leaves out of a head with token rows.",
                        "Run the adapter with tokengraft, or merge it with 'tokengraft merge'. Both keep the bias."});
  }
}

Finding finding_of(const Error& error) {
  if (error.kind() == ErrorKind::mismatch) {
    return {"adapter-mismatch", Severity::error, error.what(),
            "An adapter fits only the model that it was trained on, with the same edits."};
  }
  if (error.kind() == ErrorKind::damaged)
    return {"damaged-file", Severity::error, error.what(), "Restore the adapter from where it came from."};
  return {"not-checked", Severity::warning, concat("The adapter could not be checked. ", error.what()),
          "Merge it with PEFT, and check the result."};
}

}  // namespace

AdapterDiagnosis doctor_adapter(const Checkpoint& base, const std::string& adapter, const DoctorOptions& options) {
  AdapterDiagnosis result{.model = base};
  try {
    const auto files = AdapterFiles::open(adapter, ForeignSpecials::slots);  // Only their shapes are checked.
    const auto as_stored = fit_base(base, files);
    const auto fitted = with_loaded_names(as_stored);
    const auto tables = BaseTables::of(fitted);
    const StoredWeights stored(files, tables);
    if (options.quick || check_finite(files, result.findings)) {
      Merger merger{fitted, tables, stored, fitted};
      merger.merge_rows();
      merger.merge_lora();
      AdapterFiles rest;
      merger.split_off(files, rest);
      result.model = with_stored_names(std::move(merger.result), as_stored);
      const auto trained = without(stored.table.ids, files.record.unseen_ids);
      record_new_ids(result.model, without(stored.table_lora(tables) != nullptr
                                               ? still_untrained(fitted, tables, stored, files.record)
                                               : recorded_new_ids(fitted),
                                           stored.table.frozen ? Ids() : trained));
      if (std::ssize(stored.table.ids) < tables.rows) result.trained_ids = trained;
      if (!options.quick) check_what_trained(fitted, tables, stored, result.findings);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io || error.kind() == ErrorKind::not_found) throw;
    result.findings.push_back(finding_of(error));
  }
  for (auto& finding : doctor(result.model, options)) {
    finding.fix = nullptr;
    result.findings.push_back(std::move(finding));
  }
  std::ranges::stable_sort(result.findings, {}, &Finding::severity);
  return result;
}

std::optional<std::string> named_base(const std::string& source) {
  const auto has = [&](const char* name) { return is_there(std::filesystem::path(source) / name); };
  if (has("config.json") || !(has(kPeftConfigFile) || has(kTriInfoFile) || has(kEngramFile))) return std::nullopt;
  // A relative name is as it was typed, most likely beside the adapter.
  const auto located = [&](const std::string& name) {
    const auto beside = std::filesystem::weakly_canonical(source).parent_path() / name;
    return !std::filesystem::exists(name) && std::filesystem::exists(beside) ? beside.string() : name;
  };
  if (const auto name = read_backbone(source)) return located(*name);
  const auto folder = Checkpoint::open(source, {.weights = false});
  const auto name = folder.config(kPeftConfigFile).value("base_model_name_or_path", OrderedJson());
  if (!name.is_string() || name.get<std::string>().empty()) {
    fail(ErrorKind::usage, in_quotes(source),
         " is an adapter that names no base. Give the model, and the adapter with `adapter`.");
  }
  const auto place = located(name);
  const auto revision = folder.config(kPeftConfigFile).value("revision", OrderedJson());
  return revision.is_string() && !std::filesystem::exists(place) ? place + '@' + revision.get<std::string>() : place;
}

}  // namespace tokengraft
