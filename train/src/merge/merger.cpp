#include "merge/merger.h"

#include <algorithm>
#include <map>
#include <utility>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"
#include "tokengraft/train/engram_adapter.h"

#include "merge/placed_copies.h"
#include "merge/tied_head.h"

namespace tokengraft {

/// A tied head need not be stored.
const std::string& Merger::source_of(const std::string& name) const {
  return names.tied && name == names.head ? names.table : name;
}

const LazyTensor& Merger::unchanged(const std::string& name) const {
  return rounded_head && name == names.head ? *rounded_head : base.tensor(source_of(name));
}

void Merger::set_head(LazyTensor head) {
  const auto name = names.head_is_stored         ? names.head
                    : stored.head_module.empty() ? tied_head_name(base)
                                                 : stored.head_module + ".weight";
  result.tensors[name] = std::move(head);
  if (names.tied && !std::exchange(untied, true)) untie_head(result, names.table, name);
}

LazyTensor Merger::with_rows(const std::string& name, const StoredRows& rows) {
  auto table = result.tensor(source_of(name));
  if (rounded_head && name == names.head) table = rounded_head->to(table.dtype());
  if (rows.ids.empty()) return table;
  return replace_rows(
      table, rows.ids,
      meter.changed(name, take_rows(unchanged(name), rows.ids), table.dtype(), replaced_by(rows.values)));
}

void Merger::merge_rows() {
  const auto tables = find_tables(base);
  const auto table = with_rows(names.table, stored.table);
  const bool own_head = (!stored.tied || rounded_head) && !is_headless(base, names, stored);
  const auto head = own_head ? with_rows(names.head, stored.head) : table;
  for (const auto& other : tables.all) {
    if (other.name == names.table || are_tied(base, tables.input(), other)) result.tensors[other.name] = table;
  }
  if (!names.per_layer.empty()) result.tensors[names.per_layer] = with_rows(names.per_layer, stored.per_layer);
  if (own_head) set_head(head);
  merge_side_tables();
  merge_copies();
}

void Merger::merge_copies() {
  for (const auto& [name, values] : placed_copies(result, names, stored)) {
    auto& tensor = result.tensors.at(name);
    if (values.numel() == 0) continue;
    const auto rows = values.shape().size() < 2 ? 1 : values.shape()[0];
    const Shape matrix = {rows, values.numel() / rows};
    const auto old = (base.tensors.contains(name) ? base.tensor(name) : tensor).reshape(matrix);
    tensor = meter.changed(name, old, tensor.dtype(), replaced_by(values.reshape(matrix)), ChangeKind::modules)
                 .reshape(values.shape());
  }
}

void Merger::merge_side_tables() {
  // T5Gemma 2's decoder shares the encoder's table, and a vector beside it, but not PEFT's copy of them.
  if (names.config.value("model_type", OrderedJson()) == "t5gemma2" && !stored.copies.empty()) {
    for (const char* leaf : {"weight", "eoi_embedding"}) {
      const auto own = names.table.substr(0, names.table.rfind('.') + 1) + leaf;
      const auto twin = concat(own.substr(0, own.find("encoder.")), "decoder.embed_tokens.", leaf);
      result.tensors[twin] = base.tensor(base.tensors.contains(twin) ? twin : own).to(result.tensor(own).dtype());
    }
  }
  if (stored.sides.empty()) return;
  if (!std::exchange(untied, true)) untie_head(result, names.table, names.head);
  for (const auto& [module, values] : stored.sides) {
    const auto found = std::ranges::find_if(
        result.tensors, [&](const auto& item) { return is_weight_of(item.first, module, names.config); });
    const auto name = found == result.tensors.end() ? module + ".weight" : found->first;
    const auto& old = base.tensor(base.tensors.contains(name) ? name : names.table);
    if (old.shape() != values.shape()) {
      fail(ErrorKind::mismatch, "The adapter's ", in_quotes(module), " has shape ", shape_text(values.shape()),
           ", but the model's has ", shape_text(old.shape()), ". Use the model that it was trained on.");
    }
    result.tensors[name] = meter.changed(name, old, result.tensor(names.table).dtype(), replaced_by(values));
  }
}

/// Folds in the Engram layers that are the model's own, as moth's are, and returns the others.
std::optional<Safetensors> Merger::merge_engrams(const Safetensors& file) {
  const auto model = read_decoder_config(base.config());
  auto engrams = engrams_in(file);
  for (const auto& [layer, engram] : engrams) require_engram_fit(engram.config, layer, model);
  for (const auto layer : model.engrams.layers) {
    const auto own = engrams.extract(layer);
    if (!own) continue;
    for (const auto& [ours, part] : {std::pair("table", "table"), {"key", "w_k"}, {"value", "w_v"}}) {
      const auto name = concat(model.names.layers, '.', layer, ".engram.", part, ".weight");
      result.tensors[name] = meter.changed(name, base.tensor(name), result.tensor(name).dtype(),
                                           replaced_by(own.mapped().tensors.at(ours)));
    }
  }
  return engrams.empty() ? std::nullopt : std::optional(engram_file(engrams));
}

void Merger::split_off(const AdapterFiles& adapter, AdapterFiles& rest) {
  if (adapter.engram) rest.engram = merge_engrams(*adapter.engram);
  if (adapter.llopa) adapter.llopa->require_fit(read_decoder_config(base.config()));
  rest.llopa = adapter.llopa;
}

std::vector<std::int64_t> still_untrained(const Checkpoint& base, const BaseTables& names, const StoredWeights& stored,
                                          const AdapterRecord& record) {
  std::map<std::int64_t, std::int64_t> places;
  for (const auto id : stored.table.ids) places.emplace(id, std::ssize(places));
  for (const auto id : record.unseen_ids) places.erase(id);
  auto ids = recorded_new_ids(base);
  const auto* lora = stored.table_lora(names);
  const auto moved = lora != nullptr ? lora->a.map().ne(0).any(0) : at::Tensor();
  std::erase_if(ids, [&](std::int64_t id) {
    if (lora != nullptr && !std::ranges::binary_search(record.unseen_ids, id) && id < moved.size(0) &&
        moved[id].item<bool>())
      return true;
    const auto& table = base.tensor(names.table);
    return places.contains(id) && !same_bytes(stored.table.values.rows(places.at(id), 1).to(DType::F32).bytes(),
                                              table.rows(id, 1).to(DType::F32).bytes());
  });
  return ids;
}

}  // namespace tokengraft
