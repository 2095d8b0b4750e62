#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/error.h"

#include "adapters/parts.h"

// Copies of the model's own tensors, which train in their place.
namespace tokengraft {
namespace {

constexpr const char* kEveryNorm = "norms";

struct Replaceable {
  std::string name;
  std::function<at::Tensor()> values;  ///< As transformers holds them.
  bool of_norm = false;
  bool is_matrix = false;

  [[nodiscard]] std::string module() const { return name.substr(0, name.rfind('.')); }
};

at::Tensor as_stored(const Projection& projection) {
  return projection.transposed ? projection.weight.matrix().t() : projection.weight.matrix();
}

void list_experts(const FrozenExperts& layer, std::vector<Replaceable>& all) {
  const auto stacked = [&layer](bool biases) {
    std::vector<at::Tensor> each;
    for (const auto& expert : layer.experts()) {
      std::vector<at::Tensor> parts;
      for (const auto& projection : expert->projections())
        parts.push_back(biases ? projection.bias : as_stored(projection));
      each.push_back(at::cat(parts));
    }
    return at::stack(each);
  };
  all.push_back({.name = layer.module(), .values = std::bind_front(stacked, false), .is_matrix = true});
  if (layer.experts().front()->projections().front().bias.defined())
    all.push_back({layer.module() + "_bias", std::bind_front(stacked, true)});
}

/// The tokens' tables and the head's matrix are left to the rows.
std::vector<Replaceable> replaceable_in(const Decoder& model) {
  std::vector<Replaceable> all;
  const auto add_matrix = [&](const Projection& projection) {
    all.push_back({.name = projection.module + ".weight",
                   .values = [&projection] { return as_stored(projection); },
                   .is_matrix = true});
  };
  for (const auto* norm : model.norms()) {
    all.push_back({norm->module + ".weight", [norm] { return norm->offset ? norm->weight - 1 : norm->weight; }, true});
    if (norm->bias.defined()) all.push_back({norm->module + ".bias", [norm] { return norm->bias; }, true});
  }
  for (const auto& linears : {model.linears(), model.routers()}) {
    for (const auto* linear : linears) {
      for (const auto& projection : linear->projections()) {
        if (linear != &model.head()) add_matrix(projection);
        if (projection.bias.defined())
          all.push_back({projection.module + ".bias", [&projection] { return projection.bias; }});
      }
    }
  }
  for (const auto* experts : model.experts()) list_experts(*experts, all);
  for (const auto* table : model.tables()) {
    if (table != &model.input_table() && table != model.per_layer_table()) add_matrix(table->table());
  }
  for (const auto* values : model.values()) all.push_back({values->name, [values] { return values->stored; }});
  return all;
}

bool has_parts(const std::string& name, const std::string& parts) {
  return ('.' + name + '.').find('.' + parts + '.') != std::string::npos;
}

[[noreturn]] void fail_to_find(const std::string& wanted, const std::vector<Replaceable>& all, const Decoder& model) {
  if (has_parts(model.input_table().table().module, wanted) || has_parts(model.config().names.head, wanted))
    fail(ErrorKind::usage, "`modules` names ", in_quotes(wanted),
         ". The tables and the head train whole with `rows=all`.");
  std::set<std::string> endings;
  for (const auto& each : all) {
    for (const auto& name : {each.module(), each.name}) endings.insert(name.substr(name.rfind('.') + 1));
  }
  endings.erase("weight");
  std::string list;
  for (const auto& ending : endings) list += ", " + ending;
  const auto& layers = model.config().names.layers;
  fail(ErrorKind::not_found, "`modules` names ", in_quotes(wanted),
       ", and this model has no such tensor to train. It has ", model.norms().empty() ? "" : concat(kEveryNorm, ", "),
       layers, ".0 to ", layers, '.', model.config().layer_count() - 1, list, ".");
}

/// PEFT copies a module whole, so any tensor of one but its bias brings the others, and the modules within it.
std::vector<Replaceable> chosen_weights(const Decoder& model, const std::vector<std::string>& modules) {
  auto all = replaceable_in(model);
  std::set<std::string> names;
  for (const auto& each : all) names.insert(each.name);
  std::set<std::string> chosen;
  for (const auto& wanted : modules) {
    bool found = names.contains(wanted);
    if (found) chosen.insert(wanted);
    for (const auto& each : found ? std::span<Replaceable>() : std::span(all)) {
      if (wanted == kEveryNorm ? !each.of_norm : !has_parts(each.name, wanted)) continue;
      chosen.insert(each.name);
      found = true;
    }
    if (!found) fail_to_find(wanted, all, model);
  }
  const auto whole = whole_modules(chosen);
  std::erase_if(all, [&](const auto& each) { return !chosen.contains(each.name) && !lies_within(each.name, whole); });
  return all;
}

/// What stands in for a matrix and for its bias. Either may be undefined.
struct Replacement {
  at::Tensor weight;
  at::Tensor bias;

  [[nodiscard]] bool empty() const { return !weight.defined() && !bias.defined(); }

  [[nodiscard]] at::Tensor forward(const at::Tensor& input, bool transposed) const {
    const auto matrix = weight.to(input.dtype());
    return detail::chosen_linear(input, transposed ? matrix.t() : matrix,
                                 bias.defined() ? bias.to(input.dtype()) : bias);
  }
};

struct OverLinear {
  std::vector<Replacement> replacements;  ///< One for each projection.
  decltype(LinearHook::forward) inner;    ///< The hook so far, which may be empty.

  at::Tensor operator()(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const {
    const auto& projections = base.projections();
    std::vector<at::Tensor> parts(projections.size());
    if (!std::ranges::all_of(replacements, [](const Replacement& each) { return each.weight.defined(); })) {
      std::vector<std::int64_t> sizes;
      for (const auto& projection : projections) sizes.push_back(projection.weight.outputs());
      parts = (inner ? inner(base, input, pass) : base.forward(input.values)).split_with_sizes(sizes, 1);
    }
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const auto& own = replacements[i];
      if (own.weight.defined()) {
        parts[i] = own.forward(input.values, projections[i].transposed);
      } else if (own.bias.defined()) {
        parts[i] = parts[i] + (own.bias - projections[i].bias).to(parts[i].dtype());
      }
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts, 1);
  }
};

ExpertsHook over_experts(const Replacement& stack) {
  return [stack](const FrozenExperts& base, const at::Tensor& input, at::IntArrayRef counts) {
    const bool transposed = base.experts().front()->projections().front().transposed;
    const auto weights = stack.weight.unbind();
    const auto biases = stack.bias.defined() ? stack.bias.unbind() : std::vector<at::Tensor>(weights.size());
    const auto inputs = input.split_with_sizes(counts);
    std::vector<at::Tensor> parts;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] > 0) parts.push_back(Replacement{weights[i], biases[i]}.forward(inputs[i], transposed));
    }
    return at::cat(parts);
  };
}

NormHook over_norm(const Replacement& own) {
  return [own](const FrozenNorm& base, const at::Tensor& input) {
    auto norm = base;
    if (own.weight.defined()) norm.weight = norm.offset ? own.weight + 1 : own.weight;
    if (own.bias.defined()) norm.bias = own.bias;
    return norm.forward(input);
  };
}

class WeightsPart final : public AdapterPart {
 public:
  WeightsPart(const Decoder& model, const std::vector<std::string>& modules) {
    for (const auto& each : chosen_weights(model, modules)) {
      const auto values = each.values().detach().to(trained_dtype(model.dtype()), /*non_blocking=*/false, /*copy=*/true,
                                                    at::MemoryFormat::Contiguous);
      by_name_[each.name] = register_parameter(std::to_string(weights.size()), values);
      weights.push_back({each.name, values});
      trained_.push_back({"weights." + each.name, values, each.is_matrix ? RateGroup::matrices : RateGroup::general});
    }
  }

  void hook_into(Hooks& hooks) const override {
    const auto& model = *hooks.model;
    for (const auto* norm : model.norms()) {
      if (const auto own = of_module(norm->module); !own.empty()) hooks.norms[norm] = over_norm(own);
    }
    for (const auto& linears : {model.linears(), model.routers()}) {
      for (const auto* linear : linears) hook_linear(hooks, *linear);
    }
    for (const auto* experts : model.experts()) {
      if (const Replacement stack{find(experts->module()), find(experts->module() + "_bias")}; !stack.empty())
        hooks.experts[experts] = over_experts(stack);
    }
    for (const auto* values : model.values()) {
      if (const auto own = find(values->name); own.defined()) hooks.values[values] = own;
    }
    for (const auto* table : model.tables()) {
      if (const auto rows = of_module(table->table().module).weight; rows.defined()) {
        hooks.tables[table] = [rows, dtype = model.dtype()](const FrozenTable&, const at::Tensor& ids) {
          return at::embedding(rows, ids).to(dtype);
        };
      }
    }
  }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override { return trained_; }

  std::vector<TrainedWeight> weights;

 private:
  [[nodiscard]] at::Tensor find(const std::string& name) const {
    return by_name_.contains(name) ? by_name_.at(name) : at::Tensor();
  }

  [[nodiscard]] Replacement of_module(const std::string& module) const {
    return {find(module + ".weight"), find(module + ".bias")};
  }

  void hook_linear(Hooks& hooks, const FrozenLinear& linear) const {
    std::vector<Replacement> own;
    for (const auto& projection : linear.projections()) own.push_back(of_module(projection.module));
    if (std::ranges::all_of(own, &Replacement::empty)) return;
    auto& hook = hooks.linears[&linear];
    for (const auto& each : own) hook.parameters.insert(hook.parameters.end(), {each.weight, each.bias});
    std::erase_if(hook.parameters, [](const at::Tensor& each) { return !each.defined(); });
    hook.forward = OverLinear{std::move(own), hook.forward};
  }

  std::map<std::string, at::Tensor> by_name_;
  std::vector<TrainedTensor> trained_;
};

}  // namespace

bool lies_within(const std::string& name, const std::set<std::string>& modules) {
  for (auto dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (modules.contains(name.substr(0, dot))) return true;
  }
  return false;
}

std::vector<std::string> trainable_weights(const Decoder& model) {
  std::vector<std::string> names;
  for (const auto& each : replaceable_in(model)) names.push_back(each.name);
  return names;
}

std::shared_ptr<AdapterPart> make_weights_part(const Decoder& model, const AdapterOptions& options,
                                               std::vector<TrainedWeight>& weights) {
  if (options.modules.empty()) return nullptr;
  auto part = std::make_shared<WeightsPart>(model, options.modules);
  weights = part->weights;
  return part;
}

}  // namespace tokengraft
