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

#include "merge/folded_lora.h"
#include "merge/tied_head.h"
#include "peft/expert_factors.h"

namespace tokengraft {
namespace {

RowChange replaced_by(const LazyTensor& values) {
  return [values](const at::Tensor& before, std::int64_t begin) {
    return values.rows(begin, before.size(0)).load().to(at::kFloat);
  };
}

bool stores_stacks(const Checkpoint& model) {
  return std::ranges::any_of(model.tensors,
                             [](const auto& item) { return item.first.ends_with(".experts.gate_up_proj"); });
}

/// A whole stack of experts as the matrices of a model that stores them apart. Empty if it is no such stack.
TensorMap unstacked(const Checkpoint& model, const std::string& name, const LazyTensor& stack) {
  TensorMap matrices;
  const bool is_input = name.ends_with(".experts.gate_up_proj");
  if ((!is_input && !name.ends_with(".experts.down_proj")) || stack.shape().size() != 3 || stores_stacks(model))
    return matrices;
  const auto own = stored_config(model).names;
  const auto layer = name.substr(0, name.rfind(own.experts));
  const auto parts = is_input ? 2 : 1;
  const auto rows = stack.shape()[1] / parts;
  const auto flat = stack.reshape({stack.shape()[0] * stack.shape()[1], stack.shape()[2]});
  for (std::int64_t i = 0; i < stack.shape()[0] * parts; ++i) {
    const auto& matrix = own.expert_matrices.at(is_input ? i % 2 : 2);
    matrices[concat(layer, own.experts_apart, '.', i / parts, '.', matrix, ".weight")] = flat.rows(i * rows, rows);
  }
  return matrices;
}

/// An old checkpoint of BERT's kind has these for a norm's weight and bias.
bool is_leaf(const std::string& tensor, const std::string& leaf) {
  return tensor.ends_with(leaf) || (leaf == ".weight" && tensor.ends_with("LayerNorm.gamma")) ||
         (leaf == ".bias" && tensor.ends_with("LayerNorm.beta"));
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
void Merger::add_products(const std::string& name, const at::Tensor& left, const at::Tensor& right, double scale) {
  const auto& stack = base.tensor(name);
  const auto rows = left.size(1);
  if (!is_plain_float(stack.dtype()) || stack.numel() != left.size(0) * rows * right.size(2))
    fail(ErrorKind::mismatch, in_quotes(name), " is quantised, or has another shape than the config calls for.");
  const auto change = [=](const at::Tensor& before, std::int64_t begin) {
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
                                      result.tensor(name).dtype(), change, ChangeKind::lora)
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
      return own.experts_transposed ? add_products(name, a.mT(), b.mT(), factors.scale)
                                    : add_products(name, b, a, factors.scale);
    }
    for (std::int64_t i = 0; i < experts->experts; ++i) {
      std::size_t matrix = is_input ? 0 : 2;
      for (const auto& part : b.narrow(0, i, 1).chunk(is_input ? 2 : 1, 1))
        add_products(concat(own.stored_prefix, scope, own.experts_apart, '.', i, '.', own.expert_matrices.at(matrix++),
                            ".weight"),
                     part, a.narrow(0, i, 1), factors.scale);
    }
    return;
  }
  fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
       ", but this model has no such experts. Use the model that it was trained on.");
}

/// The stored matrix `name`, with any rows that the adapter has for it, and then with the LoRA.
LazyTensor Merger::folded(const std::string& name, const std::string& module, const StoredFactors& factors) {
  const bool is_head = name == names.head;
  const bool transposed = factors.on_table || (names.layers_transposed && !is_head);
  const auto& weight = unchanged(name);
  factors.require_shape(module, weight.shape()[transposed ? 1 : 0], weight.shape()[transposed ? 0 : 1]);
  const auto& rows = is_head ? stored.head : name == names.table ? stored.table : stored.per_layer;
  const bool has_rows = !rows.ids.empty() && (is_head || name == names.table || name == names.per_layer);
  const auto under = has_rows ? replace_rows(weight.to(DType::F32), rows.ids, rows.values) : weight;
  return meter.changed(name, weight, result.tensor(source_of(name)).dtype(),
                       with_lora(factors, under, transposed, /*is_given=*/!has_rows),
                       factors.on_table ? ChangeKind::rows : ChangeKind::lora);
}

void Merger::merge_lora_bias(const std::string& weight, const std::string& module, const StoredFactors& factors) {
  const auto name = weight.substr(0, weight.rfind('.')) + ".bias";
  if (!base.tensors.contains(name) || base.tensor(name).shape() != factors.bias->shape()) {
    fail(ErrorKind::unsupported, "The adapter has lora_bias, and the model's ", in_quotes(module),
         " has no bias to add that to. Run the two as they are, with `adapter`.");
  }
  const auto trained = stored.copies.find(module + ".bias");
  const auto start = trained == stored.copies.end() ? base.tensor(name) : trained->second;
  const Shape row = {1, start.numel()};
  const LazyTensor sum(start.load().to(at::kFloat).add(factors.bias->load().to(at::kFloat), factors.scale).view(row));
  result.tensors[name] = meter
                             .changed(name, base.tensor(name).reshape(row), result.tensor(name).dtype(),
                                      replaced_by(sum), ChangeKind::modules)
                             .reshape(start.shape());
}

/// A tied head that does not follow the table keeps what it has so far.
void Merger::set_table_with_lora(const LazyTensor& table, bool keeps_tie) {
  if (names.config.value("is_encoder_decoder", OrderedJson()) == true)
    fail(ErrorKind::unsupported,
         "The adapter has LoRA on a table that an encoder and a decoder share. Merge with PEFT.");
  if (names.tied && !keeps_tie && !untied && !is_headless(base, names, stored)) set_head(result.tensor(names.table));
  const auto tables = find_tables(base);
  for (const auto& other : tables.all) {
    if (other.name == names.table || (are_tied(base, tables.input(), other) && !(untied && other.name == names.head)))
      result.tensors[other.name] = table;
  }
}

void Merger::merge_lora() {
  auto all = stored.factors;
  const auto is_of_one_expert = [](const auto& item) {
    return item.second.a.shape().size() == 2 && item.first.find(".experts.") != std::string::npos;
  };
  if (std::ranges::any_of(all, is_of_one_expert) && stores_stacks(base)) stack_expert_factors(all, stored_config(base));
  // DoRA scales the table's columns and the head's rows.
  const bool keeps_tie = stored.head_shares_lora && !stored.lora.dora && !untied &&
                         stored.table_lora(names)->scale == stored.head_lora()->scale;
  std::optional<LazyTensor> table;
  for (const auto& [module, factors] : all) {
    if (factors.a.shape().size() == 3) {
      merge_experts(module, factors);
      continue;
    }
    const auto name = weight_of(module);
    if (factors.bias) merge_lora_bias(name, module, factors);
    if (name == names.table) {
      table = folded(name, module, factors);
    } else if (name != names.head) {
      result.tensors[name] = folded(name, module, factors);
    } else if (!keeps_tie) {
      set_head(folded(name, module, factors));
    }
  }
  if (table) set_table_with_lora(*table, keeps_tie);
}

TensorMap placed_copies(const Checkpoint& model, const BaseTables& names, const StoredWeights& stored) {
  TensorMap copies;
  for (const auto& [name, values] : stored.copies) {
    auto matrices = unstacked(model, name, values);
    if (matrices.empty()) copies[name] = values;
    copies.merge(matrices);
  }
  TensorMap placed;
  for (const auto& [name, values] : copies) {
    const auto module = name.substr(0, name.rfind('.'));
    const auto leaf = name.substr(module.size());
    std::vector<std::string> places;
    if (leaf == ".bias" && names.is_head(module)) {  // BERT's kind has it under either of two names.
      for (const auto& table : find_tables(model).all) {
        if (table.role == TableRole::bias && table.name.ends_with(leaf)) places.push_back(table.name);
      }
    } else if (model.tensors.contains(name)) {
      places.push_back(name);
    } else {
      for (const auto& item : model.tensors) {
        const auto& own = item.first;
        if (is_leaf(own, leaf) && is_weight_of(own.substr(0, own.rfind('.')) + ".weight", module, names.config))
          places.push_back(own);
      }
      if (places.size() > 1) places.clear();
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
