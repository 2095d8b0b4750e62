#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/vocabulary.h"

#include "merge/folded_lora.h"
#include "merge/merger.h"
#include "merge/placed_copies.h"
#include "merge/tied_head.h"
#include "peft/expert_factors.h"

// How a Merger folds LoRA in.
namespace tokengraft {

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

}  // namespace tokengraft
