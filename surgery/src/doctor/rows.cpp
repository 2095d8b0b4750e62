#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "apply/edit_table.h"
#include "architectures/model_config.h"
#include "doctor/checks.h"
#include "doctor/row_survey.h"
#include "init/row_mixtures.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;
using IdSet = std::set<std::int64_t>;

// As shares of a table's spread. Rounding to bf16 moves a row by about 0.002. Tokens that training never met drift
// together: to within 0.04 in T5 and 0.07 in GPT-2. SmolLM2's lightly trained <|im_start|> is 0.17 from the next row.
constexpr double kSameRow = 0.015;
constexpr double kDriftedTogether = 0.09;
constexpr std::size_t kCrowd = 4;

Ids list_of(const IdSet& ids) { return {ids.begin(), ids.end()}; }

/// The rows of one table that training does not seem to have reached.
struct Flaws {
  Table table;
  at::Tensor mean;
  Ids not_finite;
  Ids zero;
  Ids twins;       ///< Of each group, all but the row that the others were most likely copied from.
  IdSet at_start;  ///< Still as they were initialised: at the mean, or recorded by an edit.
  IdSet doubtful;

  [[nodiscard]] bool is_certain(std::int64_t id) const {
    return at_start.contains(id) || std::ranges::binary_search(zero, id) || std::ranges::binary_search(twins, id);
  }
};

/// Added tokens with the norm of a fresh draw from N(0, initializer_range), where next to no other token has it.
Ids freshly_drawn(const Examination& exam, const RowSurvey& survey) {
  const auto stated = text_setting(exam.config, "initializer_range");
  const auto width = static_cast<double>(survey.mean().numel());
  const double expected = (stated.is_number() ? stated.get<double>() : 0.02) * std::sqrt(width);
  const auto* norms = survey.norms().const_data_ptr<double>();
  Ids added;
  std::int64_t others = 0;
  for (std::int64_t id = 0; id < survey.norms().numel(); ++id) {
    if (!(std::abs(norms[id] / expected - 1) < 4 / std::sqrt(2 * width))) continue;  // Four standard deviations.
    if (exam.is_added(id)) added.push_back(id);
    others += exam.is_added(id) ? 0 : 1;
  }
  return others <= survey.norms().numel() / 1000 ? added : Ids();
}

Flaws find_flaws(const Examination& exam, const Table& table) {
  const auto token_rows = exam.spec != nullptr ? std::min(exam.rows, std::ssize(exam.tokens)) : exam.rows;
  const auto& tensor = exam.model.tensor(table.name);
  const RowSurvey survey((table.axis == 0 ? tensor : tensor.reshape({exam.rows})).row_source());
  Flaws flaws{table, survey.mean(), survey.not_finite()};
  // A static model's rows are computed, not trained, and those of common or unknown tokens are meant to be near zero.
  if (table.role == TableRole::bias || is_static_model(exam.model)) return flaws;

  const auto pad = exam.role_id("pad").value_or(-1);
  const auto stated_pad = text_setting(exam.config, "pad_token_id");
  const auto is_idle = [&](std::int64_t id) {
    // Padding is meant to have no content, unless its token has another job.
    const bool pads = (id == pad || stated_pad == id) && id != exam.role_id("eos");
    return pads || id >= token_rows || (exam.spec != nullptr && !exam.has_token(id));
  };
  const auto used = [&](Ids ids) {
    std::erase_if(ids, is_idle);
    return ids;
  };
  flaws.zero = used(survey.zero());
  for (const auto id : used(survey.near_mean(kSameRow))) flaws.at_start.insert(id);
  for (const auto id : used(recorded_new_ids(exam.model))) flaws.at_start.insert(id);
  IdSet coinciding;
  for (auto group : survey.clusters(kSameRow, 2)) {
    if (group.size() >= kCrowd) coinciding.insert(group.begin(), group.end());
    group.erase(std::ranges::min_element(group, {}, [&](std::int64_t id) {
      return std::tuple(flaws.at_start.contains(id), !exam.has_token(id), exam.is_added(id));
    }));
    std::ranges::copy_if(used(group), std::back_inserter(flaws.twins),
                         [&](std::int64_t id) { return !flaws.at_start.contains(id); });
  }
  std::ranges::sort(flaws.twins);
  auto groups = survey.clusters(kDriftedTogether, kCrowd);
  // Where the unmet rows have come to one point, as Granite 4's have, a row that lies off it was moved by training.
  for (auto& group : groups) {
    const auto is_off = [&](std::int64_t id) { return !coinciding.contains(id); };
    if (2 * std::ranges::count_if(group, is_off) < std::ssize(group)) std::erase_if(group, is_off);
  }
  groups.push_back(freshly_drawn(exam, survey));
  for (const auto& group : groups) {
    for (const auto id : used(group)) {
      if (!flaws.is_certain(id)) flaws.doubtful.insert(id);
    }
  }
  return flaws;
}

/// The input table first. A stored copy of it is left out.
std::vector<Flaws> survey_tables(const Examination& exam) {
  std::vector<Flaws> all;
  for (const auto& table : known_tables(exam)) {
    const auto& tensor = exam.model.tensor(table.name);
    const bool is_copy = !all.empty() && are_tied(exam.model, *exam.input, table);
    if (!is_copy && is_plain_float(tensor.dtype()) && (table.axis == 0 || tensor.numel() == exam.rows))
      all.push_back(find_flaws(exam, table));
  }
  return all;
}

/// A head needs only the rows of what the assistant writes: those of BOS and of headers are idle in healthy models.
template <class Test>
Ids chat_ids_where(const std::vector<Flaws>& all, const ChatTokens& chat, const Test& test) {
  IdSet ids;
  for (const auto& flaws : all) {
    if (flaws.table.role != TableRole::input && flaws.table.role != TableRole::head) continue;
    for (const auto id : flaws.table.role == TableRole::head ? chat.written : chat.read) {
      if (test(flaws, id)) ids.insert(id);
    }
  }
  return list_of(ids);
}

/// Sets rows that hold nothing to the mean of the others, and records them as new. A table that is mostly lost stays.
std::function<void(Checkpoint&)> reset_rows(const Examination& exam, const Flaws& flaws, const Ids& ids) {
  if (std::ssize(ids) > exam.rows / 2) return nullptr;
  VocabEdit edit{.old_rows = exam.rows,
                 .old_token_rows = exam.rows,
                 .kept = Ids(exam.rows),
                 .initializer = std::make_shared<SameRow>([mean = flaws.mean](const RowSource&) { return mean; })};
  std::iota(edit.kept.begin(), edit.kept.end(), 0);
  for (const auto id : ids) edit.kept[id] = VocabEdit::kFresh;
  std::ranges::copy_if(ids, std::back_inserter(edit.untrained), [&](std::int64_t id) { return exam.has_token(id); });
  return [edit, table = flaws.table, tables = known_tables(exam)](Checkpoint& model) {
    const auto before = model;
    const auto mended = edit_table(edit, table, before.tensor(table.name), 0, false);
    for (const auto& other : tables) {
      if (are_tied(before, table, other)) model.tensors[other.name] = mended;
    }
    auto record = recorded_new_ids(model);
    record.insert(record.end(), edit.untrained.begin(), edit.untrained.end());
    record_new_ids(model, record);
  };
}

void report_table(Examination& exam, const Flaws& flaws) {
  const auto about = [&](const Ids& ids, const char* state) {
    return concat(in_quotes(flaws.table.name), " has ", count_of(ids.size(), "row"), ' ', state, ": ", exam.name(ids),
                  ".");
  };
  constexpr const char* kReset = "Set them to the mean row, then train them with 'tokengraft train --rows new'.";
  if (!flaws.not_finite.empty()) {
    auto fix = reset_rows(exam, flaws, flaws.not_finite);
    exam.add({"non-finite-rows", Severity::error, about(flaws.not_finite, "with NaN or infinity"),
              fix ? kReset : "Go back to an earlier checkpoint.", flaws.not_finite, fix});
  }
  if (!flaws.zero.empty()) {
    exam.add({"zero-rows", Severity::warning, about(flaws.zero, "of zeros"), kReset, flaws.zero,
              reset_rows(exam, flaws, flaws.zero)});
  }
  if (!flaws.twins.empty()) {
    exam.add({"twin-rows", Severity::warning, about(flaws.twins, "that the model cannot tell from another token's"),
              "Harmless unless your text holds them. If it does, train them with 'tokengraft train --rows IDS'.",
              flaws.twins});
  }
}

void report_untrained(Examination& exam, const std::vector<Flaws>& all) {
  IdSet at_start;
  IdSet doubtful;
  for (const auto& flaws : all) {
    at_start.insert(flaws.at_start.begin(), flaws.at_start.end());
    doubtful.insert(flaws.doubtful.begin(), flaws.doubtful.end());
  }
  if (const auto ids = list_of(at_start); !ids.empty()) {
    exam.add({"untrained-rows", Severity::warning,
              concat("No training has reached the rows of ", count_of(ids.size(), "token"), ": ", exam.name(ids), "."),
              concat("Train them with 'tokengraft train --rows ", ids == recorded_new_ids(exam.model) ? "new" : "IDS",
                     "', then merge."),
              ids});
  }
  if (const auto ids = list_of(doubtful); !ids.empty()) {
    exam.add({"untrained-rows", Severity::warning,
              concat("Training seems never to have met ", count_of(ids.size(), "token"),
                     ", whose rows huddle together or look freshly drawn: ", exam.name(ids), "."),
              "Most published models have some. They matter only if your text holds them.", ids});
  }
}

void report_chat_tokens(Examination& exam, const std::vector<Flaws>& all, const ChatTokens& chat) {
  const auto report = [&](const Ids& ids, Severity severity, const char* state) {
    if (ids.empty()) return;
    std::string list;
    for (const auto id : ids) list += concat(list.empty() ? "" : ",", id);
    exam.add({"untrained-chat-token", severity,
              concat("The chat template uses ", exam.name(ids), ", whose rows ", state),
              concat("Train them on conversations with 'tokengraft train --rows ", list, "', then merge."), ids});
  };
  const auto certain = chat_ids_where(all, chat, [](const Flaws& flaws, auto id) { return flaws.is_certain(id); });
  report(certain, Severity::error, "were never trained. The model cannot follow turns, and may never stop.");
  report(chat_ids_where(all, chat,
                        [&](const Flaws& flaws, auto id) {
                          return flaws.doubtful.contains(id) && !std::ranges::binary_search(certain, id);
                        }),
         Severity::warning, "look little or never trained.");
}

}  // namespace

void check_rows(Examination& exam) {
  if (!exam.input) return;
  const auto all = survey_tables(exam);
  for (const auto& flaws : all) report_table(exam, flaws);
  if (const auto* chat = exam.chat()) report_chat_tokens(exam, all, *chat);
  report_untrained(exam, all);
}

void check_other_weights(Examination& exam) {
  const auto tables = exam.input ? known_tables(exam) : std::vector<Table>();
  std::vector<std::string> names;
  auto all = exam.model.tensors;
  exam.attempt("A stage after the pooling", [&] { all.merge(stage_weights(exam.model)); });
  for (const auto& [name, tensor] : all) {
    if (!is_plain_float(tensor.dtype()) || std::ranges::count(tables, name, &Table::name) > 0) continue;
    // Minus infinity alone passes, as stored masks hold it.
    if (!(value_range(tensor).second < INFINITY)) names.push_back(name);
  }
  if (names.empty()) return;
  exam.add({"non-finite-weights", Severity::error,
            concat("There is NaN or infinity in ", in_quotes(names.front()),
                   names.size() > 1 ? " and " + count_of(names.size() - 1, "other tensor") : "", "."),
            "Training diverged, or a conversion overflowed. Go back to an earlier checkpoint."});
}

std::vector<std::int64_t> untrained_chat_ids(const Checkpoint& model, const TrainingRows& training) {
  Examination exam(model, {});
  if (!exam.input || exam.chat() == nullptr || exam.chat()->read.empty()) return {};
  return chat_ids_where(survey_tables(exam), *exam.chat(), [&](const Flaws& flaws, std::int64_t id) {
    const auto& trains = flaws.table.role == TableRole::head ? training.head : training.table;
    return flaws.is_certain(id) && std::ranges::count(trains, id) == 0;
  });
}

}  // namespace tokengraft
