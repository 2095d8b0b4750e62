#include <algorithm>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

#include "adapters/lora_layer.h"
#include "adapters/parts.h"

namespace tokengraft {
namespace {

bool matches(const std::string& target, const Projection& projection) {
  return projection.module == target || projection.module.ends_with('.' + target);
}

void require_matches(const std::vector<std::string>& targets, const std::vector<const FrozenLinear*>& linears) {
  for (const auto& target : targets) {
    bool found = false;
    std::set<std::string> endings;
    for (const auto* linear : linears) {
      for (const auto& projection : linear->projections()) {
        found = found || matches(target, projection);
        endings.insert(projection.module.substr(projection.module.rfind('.') + 1));
      }
    }
    if (found) continue;
    std::string list;
    for (const auto& ending : endings) list += (list.empty() ? "" : ", ") + ending;
    fail(ErrorKind::not_found, "The LoRA target ", in_quotes(target), " names no linear layer. This model's end in ",
         list, ".");
  }
}

bool is_targeted(const Lora& lora, const Projection& projection, bool is_head) {
  if (lora.targets.empty()) return !is_head;
  return std::ranges::any_of(lora.targets, [&](const std::string& target) { return matches(target, projection); });
}

struct LoraPart final : AdapterPart {
  LoraPart(const Decoder& model, const Lora& lora, std::uint64_t seed) {
    validate(lora);
    const auto linears = model.linears();
    require_matches(lora.targets, linears);
    auto generator = at::detail::createCPUGenerator(seed);
    for (const auto* linear : linears) {
      std::vector<LoraFactors> own;
      for (const auto& projection : linear->projections()) {
        if (is_targeted(lora, projection, linear == &model.head()))
          own.push_back(initial_factors(projection, lora, trained_dtype(model.dtype()), generator));
      }
      if (own.empty()) continue;
      const auto name = std::to_string(layers.size());
      layers[linear] = register_module(name, std::make_shared<LoraLayer>(own, lora, factors.size()));
      factors.insert(factors.end(), own.begin(), own.end());
    }
  }

  void hook_into(Hooks& hooks) const override {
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
