#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/surgery/vocab_edit.h"

#include "doctor/checks.h"
#include "doctor/row_survey.h"
#include "init/swamping.h"

namespace tokengraft {
namespace {

/// Bool [rows]: the added tokens, but for those that a healthy model may write very often.
at::Tensor added_rows(Examination& exam, std::int64_t rows) {
  auto mask = at::zeros({rows}, at::kBool);
  auto* marks = mask.mutable_data_ptr<bool>();
  for (std::int64_t id = 0; id < rows; ++id) marks[id] = exam.is_added(id);
  auto spared = exam.chat() != nullptr ? exam.chat()->read : std::vector<std::int64_t>();
  for (const auto& role : exam.roles) spared.push_back(exam.role_id(role.first).value_or(rows));
  for (const auto id : spared) {
    if (id < rows) marks[id] = false;
  }
  return mask;
}

}  // namespace

void check_swamping(Examination& exam) {
  constexpr double kSuspectReach = 1.2;
  if (!exam.input || exam.spec == nullptr || !predicts_tokens(exam.model)) return;
  const auto tables = known_tables(exam);
  const auto stored_head = std::ranges::find(tables, TableRole::head, &Table::role);
  const auto& table = stored_head == tables.end() ? *exam.input : *stored_head;
  const auto& tensor = exam.model.tensor(table.name);
  if (table.axis != 0 || tensor.shape().size() != 2 || !is_plain_float(tensor.dtype())) return;
  const auto head = tensor.rows(0, std::min(exam.rows, std::ssize(exam.tokens))).row_source();

  auto untrained = at::zeros({head.rows}, at::kBool);
  for (const auto id : recorded_new_ids(exam.model)) {
    if (id < head.rows) untrained.mutable_data_ptr<bool>()[id] = true;
  }
  const auto tested = untrained | added_rows(exam, head.rows);
  if (!tested.any().item<bool>() || tested.all().item<bool>()) return;
  const auto reach = reach_of_rows(head, tested);
  const auto suspects = untrained | (tested & (reach > kSuspectReach));
  if (!suspects.any().item<bool>() || !reach.isfinite().all().item<bool>()) return;

  constexpr const char* kRemedy = "Add the tokens to the original model again with 'tokengraft add-tokens'.";
  if (const auto states = sample_states(exam.model); states.defined()) {
    const auto probabilities = mean_probabilities(head, states);
    const auto share = probabilities.masked_select(suspects).sum().item<double>();
    if (!(share > std::max(0.5, 3 * suspects.to(at::kFloat).mean().item<double>()))) return;
    const auto ids = ids_where(suspects & ((probabilities > probabilities.mean()) | (reach > kSwampingReach)));
    exam.add({"swamping-rows", Severity::error,
              concat("In plain sentences the model gives ", std::llround(100 * share), "% of its probability to ",
                     exam.name(ids), ", so it writes them whatever it reads."),
              kRemedy, ids});
  } else if (const auto ids = ids_where(reach > kSwampingReach); !ids.empty()) {
    exam.add(
        {"swamping-rows", Severity::warning,
         concat(in_quotes(table.name), " has ", count_of(ids.size(), "row"),
                " far outside the others, whose tokens the model may write whatever it reads: ", exam.name(ids), "."),
         kRemedy, ids});
  }
}

}  // namespace tokengraft
