#include "merge/placed_copies.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {
namespace {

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

bool stores_stacks(const Checkpoint& model) {
  return std::ranges::any_of(model.tensors,
                             [](const auto& item) { return item.first.ends_with(".experts.gate_up_proj"); });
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

}  // namespace tokengraft
