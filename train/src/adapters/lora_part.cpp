#include <algorithm>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

#include "adapters/expert_lora.h"
#include "adapters/lora_layer.h"
#include "adapters/parts.h"

namespace tokengraft {
namespace {

bool matches(const std::string& target, const std::string& module) {
  const auto ends_with = [&](const std::string& name) { return ('.' + module).ends_with('.' + name); };
  return ends_with(target) || (('.' + target).ends_with(".experts") &&
                               (ends_with(target + ".gate_up_proj") || ends_with(target + ".down_proj")));
}

void require_matches(const std::vector<std::string>& targets, const Decoder& model) {
  std::vector<std::string> modules;
  for (const auto* linear : model.linears()) {
    for (const auto& projection : linear->projections()) modules.push_back(projection.module);
  }
  for (const auto* experts : model.experts()) modules.push_back(experts->module());
  for (const auto& target : targets) {
    if (std::ranges::any_of(modules, std::bind_front(matches, target))) continue;
    std::set<std::string> endings;
    for (const auto& module : modules) endings.insert(module.substr(module.rfind('.') + 1));
    std::string list;
    for (const auto& ending : endings) list += (list.empty() ? "" : ", ") + ending;
    fail(ErrorKind::not_found, "The LoRA target ", in_quotes(target), " names no linear layer. This model's end in ",
         list, ".");
  }
}

bool is_targeted(const Lora& lora, const std::string& module, bool by_default) {
  if (lora.targets.empty()) return by_default;
  return std::ranges::any_of(lora.targets, [&](const std::string& target) { return matches(target, module); });
}

struct LoraPart final : AdapterPart {
  LoraPart(const Decoder& model, const Lora& lora, std::uint64_t seed) {
    validate(lora);
    require_matches(lora.targets, model);
    auto generator = at::detail::createCPUGenerator(seed);
    for (const auto* experts : model.experts()) {
      if (!is_targeted(lora, experts->module(), /*by_default=*/false)) continue;
      const auto& own =
          factors.emplace_back(initial_expert_factors(*experts, lora, trained_dtype(model.dtype()), generator));
      register_parameter(concat('a', factors.size()), own.a);
      register_parameter(concat('b', factors.size()), own.b);
      expert_hooks[experts] = expert_lora_hook(own, lora);
    }
    for (const auto* linear : model.linears()) {
      std::vector<LoraFactors> own;
      for (const auto& projection : linear->projections()) {
        if (is_targeted(lora, projection.module, linear != &model.head()))
          own.push_back(initial_factors(projection, lora, trained_dtype(model.dtype()), generator));
      }
      if (own.empty()) continue;
      const auto name = std::to_string(layers.size());
      layers[linear] = register_module(name, std::make_shared<LoraLayer>(own, lora, factors.size()));
      factors.insert(factors.end(), own.begin(), own.end());
    }
  }

  void hook_into(Hooks& hooks) const override {
    hooks.experts = expert_hooks;
    for (const auto& [linear, layer] : layers)
      hooks.linears[linear] = {std::bind_front(&LoraLayer::forward, layer), layer->parameters()};
  }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override {
    std::vector<TrainedTensor> all;
    for (const auto& pair : factors) {
      all.push_back({concat("lora.", pair.base.module, ".a"), pair.a});
      all.push_back({concat("lora.", pair.base.module, ".b"), pair.b});
    }
    return all;
  }

  std::vector<LoraFactors> factors;
  std::map<const FrozenLinear*, std::shared_ptr<LoraLayer>> layers;
  std::map<const FrozenExperts*, ExpertsHook> expert_hooks;
};

}  // namespace

std::shared_ptr<AdapterPart> make_lora_part(const Decoder& model, const AdapterOptions& options,
                                            std::vector<LoraFactors>& factors) {
  if (!options.lora) return nullptr;
  auto part = std::make_shared<LoraPart>(model, *options.lora, options.seed);
  factors = part->factors;
  return part;
}

}  // namespace tokengraft
