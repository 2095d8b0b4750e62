#include <algorithm>
#include <numeric>

#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/resize.h"

#include "apply/edit_table.h"
#include "apply/unchecked_apply.h"
#include "architectures/model_config.h"
#include "architectures/table_names.h"
#include "doctor/checks.h"

namespace tokengraft {
namespace {

constexpr const char* kTieKey = "tie_word_embeddings";

/// Tensors whose names say that they follow the vocabulary, with their size along it.
std::vector<std::pair<Table, std::int64_t>> named_tables(const Examination& exam) {
  std::vector<std::pair<Table, std::int64_t>> tables;
  for (const auto& [name, tensor] : exam.model.tensors) {
    const auto known = look_up_table_name(name);
    const Shape& shape = tensor.shape();
    if (name == exam.input->name || !known || known->axis >= std::ssize(shape) || shape.size() > 2 ||
        exam.options.hints.axes.contains(name) || (known->axis != 0 && shape[0] == shape[1]))
      continue;
    tables.emplace_back(Table{name, known->role, known->axis}, shape[known->axis]);
  }
  return tables;
}

void restate_size(OrderedJson& config, std::int64_t old_size, std::int64_t size) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object() && !is_other_modality(item.key())) restate_size(*item, old_size, size);
    if (is_vocab_size_key(item.key()) && *item == old_size) *item = size;
  }
}

std::vector<std::int64_t> ids_between(std::int64_t begin, std::int64_t end) {
  std::vector<std::int64_t> ids(std::max<std::int64_t>(0, end - begin));
  std::iota(ids.begin(), ids.end(), begin);
  return ids;
}

/// Gives a table that missed a resize the rows that it lacks.
std::function<void(Checkpoint&)> grow(const Table& table, std::int64_t size, const Examination& exam) {
  const auto edit = resize(Vocabulary{.rows = size}, {.rows = exam.rows});
  const auto tokens = ids_between(size, std::min(exam.rows, std::ssize(exam.tokens)));
  return [=](Checkpoint& model) {
    model.tensors[table.name] = edit_table(edit, table, model.tensor(table.name), 0, false);
    auto ids = recorded_new_ids(model);
    ids.insert(ids.end(), tokens.begin(), tokens.end());
    record_new_ids(model, ids);
  };
}

bool check_config_size(Examination& exam) {
  const auto sizes = stated_vocab_sizes(exam.config);
  if (sizes.empty() || sizes.contains(exam.rows)) return true;
  const auto restate = [stated = *sizes.rbegin(), rows = exam.rows](Checkpoint& model) {
    auto config = model.config();
    restate_size(config, stated, rows);
    model.set_config(config);
  };
  // With a longer head, it is the input table that lost rows, and the config is right.
  const bool was_cut = std::ranges::any_of(
      named_tables(exam), [&](const auto& table) { return table.second > exam.rows && sizes.contains(table.second); });
  exam.add({.code = "config-vocab-size",
            .message = concat("config.json gives a vocabulary of ", *sizes.rbegin(), ", but ",
                              in_quotes(exam.input->name), " has ", exam.rows, " rows, so the model does not load."),
            .remedy = was_cut ? "The table has lost rows. Start again from the original model."
                              : concat("Set vocab_size to ", exam.rows, "."),
            .fix = sizes.size() == 1 && !was_cut ? std::function<void(Checkpoint&)>(restate) : nullptr});
  return false;
}

/// What the config says, or the default of an architecture that we know.
std::optional<bool> config_ties(const OrderedJson& config) {
  // transformers 5 writes true for every T5, and goes by the tensors.
  return has_trait(config, Trait::needs_tie_flag) ? std::nullopt : config_ties_head(config);
}

bool predicts_tokens(const OrderedJson& config) {
  const auto classes = config.value("architectures", OrderedJson()).dump();
  return std::ranges::any_of(std::array{"ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration"},
                             [&](const char* kind) { return classes.find(kind) != std::string::npos; });
}

}  // namespace

std::vector<Table> known_tables(const Examination& exam) {
  std::vector<Table> tables = {*exam.input};
  for (const auto& [table, size] : named_tables(exam)) {
    if (size == exam.rows) tables.push_back(table);
  }
  return tables;
}

void check_table_sizes(Examination& exam) {
  if (!exam.input) return;
  if (const auto type = exam.config.value("model_type", OrderedJson()); type == "mllama" || type == "moshi")
    fail(ErrorKind::unsupported, "This architecture gives its input table more rows than its vocabulary on purpose.");
  bool consistent = check_config_size(exam);
  const auto stated = stated_vocab_sizes(exam.config);
  const auto width = exam.model.tensor(exam.input->name).shape()[1];
  for (const auto& [table, size] : named_tables(exam)) {
    // A classifier may also be called "head", and a second vocabulary is stated as such.
    const bool is_near = size != width && size > exam.rows / 2 && size < exam.rows * 2;
    if (size == exam.rows || table.role == TableRole::other || (stated.size() > 1 && stated.contains(size)) ||
        !(is_near || table.name.ends_with("lm_head.weight")))
      continue;
    consistent = false;
    const bool can_grow = size > 0 && size < exam.rows && is_plain_float(exam.model.tensor(table.name).dtype());
    exam.add({.code = "table-size",
              .message = concat(in_quotes(table.name), " has ", size, " entries along the vocabulary, but ",
                                in_quotes(exam.input->name), " has ", exam.rows, ": a resize missed one of them."),
              .remedy = can_grow ? "Give it the missing rows, then train them."
                                 : "Start again from the original model, with 'tokengraft resize' or 'add-tokens'.",
              .fix = can_grow ? grow(table, size, exam) : nullptr});
  }
  if (consistent) find_tables(exam.model, exam.options.hints);  // It names what it does not know.
}

void check_ids_have_rows(Examination& exam) {
  // Idefics keeps the rows of its last ids in a second table.
  const auto more = exam.config.value("additional_vocab_size", OrderedJson());
  if (!exam.input || std::ssize(exam.tokens) <= exam.rows + (more.is_number_integer() ? more.get<std::int64_t>() : 0))
    return;
  auto ids = ids_between(exam.rows, std::ssize(exam.tokens));
  std::erase_if(ids, [&](std::int64_t id) { return !exam.has_token(id); });
  exam.add({"ids-without-rows", Severity::error,
            concat(in_quotes(exam.input->name), " has ", exam.rows, " rows, but the tokenizer has ids up to ",
                   exam.tokens.size() - 1, ". Text fails if it holds ", exam.name(ids), "."),
            "Give them rows, then train those with 'tokengraft train --rows new'.", ids,
            [hints = exam.options.hints](Checkpoint& model) {
              model = apply_unchecked(resize(Vocabulary::of(model, hints), {}), model);
            }});
}

void check_tie(Examination& exam) {
  const auto ties = config_ties(exam.config);
  if (!exam.input || !ties) return;
  const auto is_other_table = [&](const auto& item) {
    const auto known = look_up_table_name(item.first);
    const Shape& shape = item.second.shape();
    return known ? known->role == TableRole::head : shape.size() == 2 && std::ranges::count(shape, exam.rows) > 0;
  };
  if (!*ties && predicts_tokens(exam.config) && std::ranges::none_of(exam.model.tensors, is_other_table)) {
    exam.add({.code = "missing-head",
              .message = "The config says that the head is not tied, but no head is stored, so it loads as random "
                         "numbers.",
              .remedy = concat("If the model was trained with a tied head, set ", kTieKey,
                               " to true. If not, the head is lost: save the model again.")});
  }
  const auto tables = known_tables(exam);
  const auto head = std::ranges::find(tables, TableRole::head, &Table::role);
  if (!*ties || head == tables.end()) return;
  const auto& table = exam.model.tensor(exam.input->name);
  if (same_bytes(exam.model.tensor(head->name).to(table.dtype()).bytes(), table.bytes())) return;
  exam.add(
      {.code = "broken-tie",
       .message = concat("The config ties the head to the input table, but ", in_quotes(head->name),
                         " differs from it. Programs that believe the config discard the stored head."),
       .remedy = concat("Set ", kTieKey, " to false."),
       .fix = [input = exam.input->name, name = head->name](Checkpoint& model) { untie_head(model, input, name); }});
}

}  // namespace tokengraft
