#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

#include "adapters/expert_lora.h"
#include "adapters/lora_layer.h"
#include "adapters/parts.h"
#include "adapters/table_lora.h"

namespace tokengraft {
namespace {

bool matches(const std::string& target, const std::string& module) {
  const auto ends_with = [&](const std::string& name) { return ('.' + module).ends_with('.' + name); };
  return ends_with(target) || (('.' + target).ends_with(".experts") &&
                               (ends_with(target + ".gate_up_proj") || ends_with(target + ".down_proj")));
}

/// The layer inside a masked head takes LoRA only by its whole name: "dense" stands for those of the layers.
bool is_left_out(const FrozenLinear& linear, const Lora& lora, const Decoder& model) {
  const auto& module = linear.projections().front().module;
  return module == model.config().names.transform && std::ranges::count(lora.targets, module) == 0;
}

void require_matches(const Lora& lora, const Decoder& model) {
  std::vector<std::string> modules;
  for (const auto& linears : {model.linears(), model.routers()}) {
    for (const auto* linear : linears) {
      if (!is_left_out(*linear, lora, model))
        std::ranges::transform(linear->projections(), std::back_inserter(modules), &Projection::module);
    }
  }
  for (const auto* experts : model.experts()) modules.push_back(experts->module());
  for (const auto* table : model.tables()) modules.push_back(table->table().module);
  auto targets = lora.targets;
  for (const auto& item : lora.ranks) targets.push_back(item.first);
  for (const auto& item : lora.alphas) targets.push_back(item.first);
  for (const auto& target : targets) {
    if (std::ranges::any_of(modules, std::bind_front(matches, target))) continue;
    std::set<std::string> endings;
    for (const auto& module : modules) endings.insert(module.substr(module.rfind('.') + 1));
    std::string list;
    for (const auto& ending : endings) list += (list.empty() ? "" : ", ") + ending;
    fail(ErrorKind::not_found, "The LoRA target ", in_quotes(target),
         " names no linear layer or table. This model's end in ", list, ".");
  }
}

/// PEFT reaches those by `target_parameters`.
void require_plain(const Lora& lora, const std::string& module) {
  if (lora.dropout == 0 && !lora.dora && !lora.bias) return;
  fail(ErrorKind::unsupported, "LoRA on experts and routers, such as ", in_quotes(module), ", takes no ",
       lora.dora   ? "DoRA, as in PEFT. Drop `lora.dora`."
       : lora.bias ? "bias, as in PEFT."
                   : "dropout, as in PEFT. Drop `lora.dropout`.");
}

Projection with_matrix(Projection base, const at::Tensor& matrix) {
  if (!matrix.defined()) return base;
  if (matrix.sizes() != at::IntArrayRef{base.weight.outputs(), base.weight.inputs()} ||
      matrix.device() != base.weight.device()) {
    fail(ErrorKind::mismatch, "The frozen matrix for ", in_quotes(base.module), " must be [", base.weight.outputs(),
         ", ", base.weight.inputs(), "] on ", base.weight.device(), ", not ", matrix.sizes(), " on ", matrix.device(),
         ".");
  }
  base.weight = matrix.detach();
  return base;
}

class LoraPart final : public AdapterPart {
 public:
  LoraPart(const Decoder& model, const AdapterOptions& options, const std::vector<TrainedWeight>& whole)
      : lora_(*options.lora),
        dtype_(trained_dtype(model.dtype())),
        ops_(model.ops()),
        generator_(at::detail::createCPUGenerator(options.seed)) {
    validate(lora_);
    require_matches(lora_, model);
    for (const auto& weight : whole) whole_.insert(weight.name);
    for (const auto* experts : model.experts()) add_experts(*experts);
    for (const auto* table : model.tables())
      add_table(*table, table == &model.input_table() ? options.frozen_table : at::Tensor(), model.dtype());
    for (const auto* router : model.routers()) add_linear(*router, targeted_in(*router, LoraKind::router, false));
    for (const auto* linear : model.linears()) {
      if (linear != &model.head() && !is_left_out(*linear, lora_, model))
        add_linear(*linear, targeted_in(*linear, LoraKind::linear, true));
    }
    if (model.config().has_head) add_head(model, options.frozen_head);
    if (factors.empty())
      fail(ErrorKind::usage,
           "All of LoRA's targets are among `modules`, which train whole, or share a module with a tensor that it "
           "names. Drop `lora.rank`.");
  }

  void hook_into(Hooks& hooks) const override {
    std::tie(hooks.experts, hooks.tables, hooks.linears) = std::tie(own_.experts, own_.tables, own_.linears);
  }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override { return trained_; }

  std::vector<LoraFactors> factors;

 private:
  /// The settings of `module`, if it takes LoRA.
  [[nodiscard]] std::optional<Lora> lora_of(const std::string& module, bool by_default) const {
    const auto names_it = [&](const std::string& target) { return matches(target, module); };
    if (whole_.contains(module) || whole_.contains(module + ".weight")) return std::nullopt;
    if (lora_.targets.empty() ? !by_default : std::ranges::none_of(lora_.targets, names_it)) return std::nullopt;
    auto own = lora_.for_module(module);
    validate(own);
    return own;
  }

  /// Gives `added` any magnitudes or bias, and lists all that it trains. Returns DoRA's gains, or null.
  std::shared_ptr<const DoraGains> add(LoraFactors& added) {
    auto gains = lora_.dora ? std::make_shared<const DoraGains>(added, ops_) : nullptr;
    if (gains) added.magnitude = gains->frozen_lengths();
    if (lora_.bias) added.bias = added.b.new_zeros({added.base.weight.outputs()});
    const auto train = [&](const char* name, const at::Tensor& values) {
      if (!values.defined()) return;
      trained_.push_back(
          {concat("lora.", added.base.module, '.', name), register_parameter(concat(name, factors.size()), values)});
    };
    if (added.kind != LoraKind::tied_head) {
      train("a", added.a);
      train("b", added.b);
    }
    train("magnitude", added.magnitude);
    train("bias", added.bias);
    factors.push_back(added);
    return gains;
  }

  void add_experts(const FrozenExperts& experts) {
    const auto lora = lora_of(experts.module(), /*by_default=*/false);
    if (!lora) return;
    require_plain(*lora, experts.module());
    auto added = initial_expert_factors(experts, *lora, dtype_, generator_);
    add(added);
    own_.experts[&experts] = expert_lora_hook(added);
  }

  void add_table(const FrozenTable& table, const at::Tensor& frozen, at::ScalarType computed) {
    const auto base = with_matrix(table.table(), frozen);
    if (const auto lora = lora_of(base.module, /*by_default=*/false)) {
      auto added = initial_table_factors(base, *lora, dtype_, generator_);
      const auto gains = add(added);
      own_.tables[&table] = table_lora_hook(added, computed, gains);
    } else if (frozen.defined()) {
      own_.tables[&table] = [other = FrozenTable(base, computed)](const FrozenTable&, const at::Tensor& ids) {
        return other.forward(ids);
      };
    }
  }

  std::vector<LoraFactors> targeted_in(const FrozenLinear& linear, LoraKind kind, bool by_default) {
    std::vector<LoraFactors> own;
    for (const auto& projection : linear.projections()) {
      const auto lora = lora_of(projection.module, by_default);
      if (!lora) continue;
      if (kind == LoraKind::router) require_plain(*lora, projection.module);
      own.emplace_back(initial_factors(projection, *lora, dtype_, generator_)).kind = kind;
    }
    return own;
  }

  void add_linear(const FrozenLinear& linear, std::vector<LoraFactors> own) {
    if (own.empty()) return;
    const auto first_stream = factors.size();
    auto& hook = own_.linears[&linear];
    std::vector<std::shared_ptr<const DoraGains>> gains;
    for (auto& each : own) {
      if (auto dora = add(each)) gains.push_back(std::move(dora));
      hook.parameters.insert(hook.parameters.end(), {each.a, each.b, each.magnitude, each.bias});
    }
    std::erase_if(hook.parameters, [](const at::Tensor& each) { return !each.defined(); });
    const auto layer = std::make_shared<LoraLayer>(std::move(own), std::move(gains), lora_.dropout, first_stream);
    hook.forward = std::bind_front(&LoraLayer::forward, register_module(std::to_string(first_stream), layer));
  }

  void add_head(const Decoder& model, const at::Tensor& frozen) {
    auto head = model.head().shared_from_this();
    if (frozen.defined()) {
      head = std::make_shared<FrozenLinear>(std::vector{with_matrix(model.head_table(), frozen)}, ops_,
                                            model.precision().is_int8());
    }
    auto own = targeted_in(*head, LoraKind::linear, /*by_default=*/false);
    const auto table = std::ranges::find(factors, model.input_table().table().module,
                                         [](const LoraFactors& each) { return each.base.module; });
    if (own.empty() && table != factors.end() && model.config().tied_head && lora_.keeps_tie) {
      // B is the head's A, and gets the spread of any A. At PEFT's, one step would move the logits too far.
      table->b.detach().div_(std::sqrt(3 * static_cast<double>(table->b.size(0))));
      const auto& base = head->projections().front();
      const auto scale = lora_.alphas.contains(base.module) ? lora_.for_module(base.module).scale() : table->scale;
      own.push_back({base, table->a, table->b, scale, LoraKind::tied_head});
    }
    add_linear(model.head(), std::move(own));
    if (!frozen.defined()) return;
    auto& forward = own_.linears[&model.head()].forward;
    forward = [head, inner = forward](const FrozenLinear&, const LinearInput& input, const PassOptions& pass) {
      return inner ? inner(*head, input, pass) : head->forward(input.values);
    };
  }

  Lora lora_;
  at::ScalarType dtype_;
  Ops ops_;
  at::Generator generator_;
  std::set<std::string> whole_;
  std::vector<TrainedTensor> trained_;
  Hooks own_;
};

}  // namespace

std::shared_ptr<AdapterPart> make_lora_part(const Decoder& model, const AdapterOptions& options,
                                            const std::vector<TrainedWeight>& whole,
                                            std::vector<LoraFactors>& factors) {
  if (!options.lora && (options.frozen_table.defined() || options.frozen_head.defined()))
    fail(ErrorKind::usage, "A frozen table or head goes with LoRA.");
  if (!options.lora) return nullptr;
  auto part = std::make_shared<LoraPart>(model, options, whole);
  factors = part->factors;
  return part;
}

}  // namespace tokengraft
