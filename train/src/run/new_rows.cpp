#include "run/new_rows.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "adapters/parts.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

Ids held_by(const TrainingData& data, Ids ids) {
  std::erase_if(ids, [&](std::int64_t id) { return !data.holds(id); });
  return ids;
}

void copy_rows(const std::optional<TrainedRows>& from, const std::optional<TrainedRows>& to) {
  if (from) to->values.narrow(0, 0, from->values.size(0)).copy_(from->values);
}

}  // namespace

void append_missing(Ids& list, std::span<const std::int64_t> ids) {
  const std::set<std::int64_t> listed(list.begin(), list.end());
  std::ranges::copy_if(ids, std::back_inserter(list), [&](std::int64_t id) { return !listed.contains(id); });
}

NewRows::NewRows(const Checkpoint& base, const TrainingData& data)
    : recorded(held_by(data, recorded_new_ids(base))), chat(held_by(data, untrained_chat_ids(base))) {}

Ids frozen_among(Ids ids, const Adapter& adapter) {
  const auto& options = adapter.options();
  const std::set<std::int64_t> trained(options.rows.begin(), options.rows.end());
  const bool all = options.all_rows || has_lora_tables(adapter);
  std::erase_if(ids, [&](std::int64_t id) { return all || trained.contains(id); });
  return ids;
}

Ids unseen_rows(const Checkpoint& base, const Adapter& adapter, const TrainingData& data,
                const std::optional<AdapterFiles>& start) {
  auto ids = recorded_new_ids(base);
  const auto frozen = frozen_among(ids, adapter);
  std::set<std::int64_t> others;
  if (start && !ids.empty()) {
    const StoredWeights stored(*start, BaseTables::of(*adapter.model()));
    others.insert(stored.table.ids.begin(), stored.table.ids.end());
    for (const auto id : start->record.unseen_ids) others.erase(id);
  }
  others.insert(frozen.begin(), frozen.end());
  std::erase_if(ids, [&](std::int64_t id) { return data.holds(id) || others.contains(id); });
  return ids;
}

std::shared_ptr<Adapter> with_rows(const std::shared_ptr<Adapter>& adapter, std::span<const std::int64_t> ids) {
  auto options = adapter->options();
  const auto& model = adapter->model()->config();
  const bool head_is_taken = head_has_lora(*adapter) || options.frozen_head.defined();
  const bool table_is_taken = has_lora_tables(*adapter);
  if (ids.empty() || options.all_rows || (head_is_taken && table_is_taken) ||
      ((head_is_taken || table_is_taken) && model.tied_head))
    return adapter;
  if (head_is_taken || table_is_taken) options.head_rows = options.head_rows.value_or(options.rows);
  if (options.head_rows && !head_is_taken) append_missing(*options.head_rows, ids);
  if (!table_is_taken) append_missing(options.rows, ids);

  auto wider = std::make_shared<Adapter>(adapter->model(), std::move(options));
  const at::NoGradGuard no_grad;
  copy_rows(adapter->table_rows(), wider->table_rows());
  copy_rows(adapter->per_layer_rows(), wider->per_layer_rows());
  copy_rows(adapter->head_rows(), wider->head_rows());
  for (std::size_t i = 0; i < adapter->lora().size(); ++i) {
    for (const auto part : {&LoraFactors::a, &LoraFactors::b, &LoraFactors::magnitude, &LoraFactors::bias}) {
      if (const auto& values = adapter->lora()[i].*part; values.defined()) (wider->lora()[i].*part).copy_(values);
    }
  }
  for (std::size_t i = 0; i < adapter->weights().size(); ++i)
    wider->weights()[i].values.copy_(adapter->weights()[i].values);
  return wider;
}

void require_trained_chat_tokens(const Checkpoint& base, const Adapter& adapter, const NewRows& rows) {
  if (rows.chat.empty() || adapter.options().all_rows) return;
  const auto& trained = adapter.options().rows;
  const auto& in_head = adapter.options().head_rows.value_or(trained);
  // LoRA on the table reaches every row, and then so does the head's.
  auto ids = untrained_chat_ids(base, has_lora_tables(adapter)
                                          ? TrainingRows{rows.chat, head_has_lora(adapter) ? rows.chat : in_head}
                                          : TrainingRows{trained, in_head});
  std::erase_if(ids, [&](std::int64_t id) { return !std::ranges::binary_search(rows.chat, id); });
  if (ids.empty()) return;
  const auto tokenizer = load_tokenizer(base);
  std::string names;
  for (const auto id : ids) names += (names.empty() ? "" : ", ") + in_quotes(tokenizer.token_of(id).value_or(""));
  const auto recorded = recorded_new_ids(base);
  std::set<std::int64_t> wanted(trained.begin(), trained.end());
  wanted.insert(ids.begin(), ids.end());
  std::string list = rows.recorded.empty() ? "" : "new";
  for (const auto id : wanted) {
    if (rows.recorded.empty() || !std::ranges::binary_search(recorded, id)) list += concat(list.empty() ? "" : ",", id);
  }
  fail(ErrorKind::mismatch, "The chat template uses ", names,
       ", whose rows were never trained and would not train now, so the model might never learn to stop. ",
       head_has_lora(adapter) ? "Leave the head out of `lora.targets`, and pass" : "Pass", " `rows` ", list,
       " to train them, or `allow_untrained_tokens` to go on without.");
}

}  // namespace tokengraft
