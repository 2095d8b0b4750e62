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

#include "merge/tied_head.h"

namespace tokengraft {
namespace {

RowChange replaced_by(const LazyTensor& values) {
  return [values](const at::Tensor& before, std::int64_t begin) {
    return values.rows(begin, before.size(0)).load().to(at::kFloat);
  };
}

}  // namespace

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
    tensor = meter.changed(name, old, tensor.dtype(), replaced_by(values.reshape(matrix))).reshape(values.shape());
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

std::string Merger::weight_of(const std::string& module) const {
  if (names.is_head(module)) return names.head;
  std::vector<std::string> found;
  if (base.tensors.contains(module + ".weight")) found.push_back(module + ".weight");
  const bool is_exact = !found.empty();
  for (auto item = base.tensors.begin(); !is_exact && item != base.tensors.end(); ++item) {
    if (item->second.shape().size() == 2 && is_weight_of(item->first, module, names.config))
      found.push_back(item->first);
  }
  if (found.size() == 1 && base.tensor(found.front()).shape().size() == 2) {
    if (is_plain_float(base.tensor(found.front()).dtype())) return found.front();
    fail(ErrorKind::unsupported, in_quotes(found.front()), " is quantised. Merge into the model in f32, f16 or bf16.");
  }

  fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
       ", which is not a linear layer of this model as it is stored. Use the model that it was trained on. If this is ",
       "that model, transformers rearranges the layer as it loads it: merge with PEFT.");
}

/// Adds to each matrix of a stack, or to a lone one, its part of left right: [count, rows, rank] [count, rank,
/// columns].
void Merger::add_products(const std::string& name, const at::Tensor& left, const at::Tensor& right) {
  const auto& stack = base.tensor(name);
  const auto rows = left.size(1);
  if (!is_plain_float(stack.dtype()) || stack.numel() != left.size(0) * rows * right.size(2))
    fail(ErrorKind::mismatch, in_quotes(name), " is quantised, or has another shape than the config calls for.");
  const auto change = [=, scale = stored.lora.scale()](const at::Tensor& before, std::int64_t begin) {
    auto after = before.clone();
    for (auto row = begin, end = begin + before.size(0); row < end; row += rows - row % rows) {
      const auto count = std::min(end - row, rows - row % rows);
      after.narrow(0, row - begin, count)
          .addmm_(left[row / rows].narrow(0, row % rows, count), right[row / rows], 1, scale);
    }
    return after;
  };
  result.tensors[name] = meter
                             .changed(name, stack.reshape({left.size(0) * rows, right.size(2)}),
                                      result.tensor(name).dtype(), change, /*is_lora=*/true)
                             .reshape(stack.shape());
}

void Merger::merge_experts(const std::string& module, const StoredFactors& factors) {
  const auto model = stored_config(base);
  const auto& own = model.names;
  const bool is_input = module.ends_with("gate_up_proj");
  const auto* const stack = is_input ? ".gate_up_proj" : ".down_proj";
  for (std::int64_t layer = 0; layer < model.layer_count(); ++layer) {
    const auto scope = concat(own.layers, '.', layer, '.');
    const auto* experts = std::get_if<ExpertsConfig>(&model.layers[layer].feed_forward);
    if (experts == nullptr || module != concat(own.prefix, scope, own.experts, stack)) continue;
    const auto inner = experts->intermediate_size;
    factors.require_shape(module, is_input ? 2 * inner : model.hidden_size, is_input ? model.hidden_size : inner,
                          experts->experts);
    const auto a = factors.a.map().to(at::kFloat);
    const auto b = factors.b.map().to(at::kFloat);
    if (own.experts_apart.empty()) {
      const auto name = concat(own.stored_prefix, scope, own.experts, stack);
      return own.experts_transposed ? add_products(name, a.mT(), b.mT()) : add_products(name, b, a);
    }
    for (std::int64_t i = 0; i < experts->experts; ++i) {
      std::size_t matrix = is_input ? 0 : 2;
      for (const auto& part : b.narrow(0, i, 1).chunk(is_input ? 2 : 1, 1))
        add_products(concat(own.stored_prefix, scope, own.experts_apart, '.', i, '.', own.expert_matrices.at(matrix++),
                            ".weight"),
                     part, a.narrow(0, i, 1));
    }
    return;
  }
  fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
       ", but this model has no such experts. Use the model that it was trained on.");
}

void Merger::merge_lora() {
  // PEFT knows a transposed layer by its class, Conv1D, whatever fan_in_fan_out says.
  const bool layers_transposed =
      has_trait({{"model_type", names.config.value("model_type", OrderedJson())}}, Trait::transposes_layers);

  for (const auto& [module, factors] : stored.factors) {
    if (factors.a.shape().size() == 3) {
      merge_experts(module, factors);
      continue;
    }
    const auto name = weight_of(module);
    const bool is_head = name == names.head;
    const bool transposed = layers_transposed && !is_head;
    const auto& weight = unchanged(name);
    factors.require_shape(module, weight.shape()[transposed ? 1 : 0], weight.shape()[transposed ? 0 : 1]);
    std::optional<LazyTensor> under;  // LoRA on a head adds to the adapter's rows.
    if (is_head && !stored.head.ids.empty())
      under = replace_rows(weight.to(DType::F32), stored.head.ids, stored.head.values);
    const auto change = [=, pair = factors, scale = stored.lora.scale()](const at::Tensor& before, std::int64_t begin) {
      const auto count = before.size(0);
      const auto a = pair.a.map().to(at::kFloat);
      const auto b = pair.b.map().to(at::kFloat);
      return at::addmm(under ? under->rows(begin, count).load() : before,
                       (transposed ? a.t() : b).narrow(0, begin, count), transposed ? b.t() : a, 1, scale);
    };
    auto merged = meter.changed(name, weight, result.tensor(source_of(name)).dtype(), change, /*is_lora=*/true);
    if (is_head) {
      set_head(std::move(merged));
    } else {
      result.tensors[name] = std::move(merged);
    }
  }
}

TensorMap placed_copies(const Checkpoint& model, const BaseTables& names, const StoredWeights& stored) {
  TensorMap placed;
  for (const auto& [name, values] : stored.copies) {
    const auto module = name.substr(0, name.rfind('.'));
    const auto leaf = name.substr(module.size());
    std::vector<std::string> places;
    if (leaf == ".bias" && names.is_head(module)) {  // BERT's kind has it under either of two names.
      for (const auto& table : find_tables(model).all) {
        if (table.role == TableRole::bias && table.name.ends_with(leaf)) places.push_back(table.name);
      }
    } else {
      for (const auto& item : model.tensors) {
        const auto& own = item.first;
        if (own.ends_with(leaf) && is_weight_of(own.substr(0, own.rfind('.')) + ".weight", module, names.config))
          places.push_back(own);
      }
      if (places.size() > 1) std::erase_if(places, [&](const std::string& own) { return own != name; });
    }
    const auto fits = [&](const std::string& own) {
      return model.tensor(own).shape() == values.shape() && is_plain_float(model.tensor(own).dtype());
    };
    if (places.empty() || !std::ranges::all_of(places, fits)) {
      fail(ErrorKind::unsupported, "The adapter replaces ", in_quotes(name), ", of shape ", shape_text(values.shape()),
           ", and the model stores no such unquantised tensor. If it is a new head, merge with PEFT.");
    }
    for (const auto& own : places) placed[own] = values;
  }
  return placed;
}

std::vector<std::int64_t> still_untrained(const Checkpoint& base, const BaseTables& names, const StoredWeights& stored,
                                          const AdapterRecord& record) {
  std::map<std::int64_t, std::int64_t> places;
  for (const auto id : stored.table.ids) places.emplace(id, std::ssize(places));
  for (const auto id : record.unseen_ids) places.erase(id);
  auto ids = recorded_new_ids(base);
  std::erase_if(ids, [&](std::int64_t id) {
    const auto& table = base.tensor(names.table);
    return places.contains(id) && !same_bytes(stored.table.values.rows(places.at(id), 1).to(DType::F32).bytes(),
                                              table.rows(id, 1).to(DType::F32).bytes());
  });
  return ids;
}

}  // namespace tokengraft
