#include "peft/expert_factors.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr const char* kInputStack = ".gate_up_proj";
constexpr const char* kOutputStack = ".down_proj";
constexpr const char* kInnerWrapper = ".base_layer";

/// [experts, rank, in] and [experts, out, rank] to [experts * rank, in] and [out, rank * experts].
void pack(TensorMap& tensors, const std::string& wrapper, const at::Tensor& a, const at::Tensor& b) {
  tensors[concat(kPeftPrefix, wrapper, ".lora_A.weight")] = LazyTensor(a.detach().flatten(0, 1));
  tensors[concat(kPeftPrefix, wrapper, ".lora_B.weight")] = LazyTensor(b.detach().permute({1, 2, 0}).flatten(1));
}

StoredFactors unpacked(const std::string& module, const StoredFactors& packed, std::int64_t rank, bool swapped) {
  if (packed.a.shape()[0] == 0 || packed.a.shape()[0] % rank != 0 || packed.a.shape()[0] != packed.b.shape()[1]) {
    fail(ErrorKind::mismatch, kPeftConfigFile, " gives rank ", rank, ", but the factors of ", in_quotes(module),
         " have shapes ", shape_text(packed.a.shape()), " and ", shape_text(packed.b.shape()), ".");
  }
  const auto a = packed.a.load().unflatten(0, {-1, rank});
  const auto b = packed.b.load().unflatten(1, {rank, -1}).permute({2, 0, 1});
  return {LazyTensor(swapped ? b.mT() : a), LazyTensor(swapped ? a.mT() : b)};
}

}  // namespace

void add_expert_factors(AdapterFiles& files, const std::vector<LoraFactors>& lora, bool transposed) {
  for (const auto& [base, a, b] : lora) {
    if (a.dim() != 3) continue;
    auto wrapper = base.module.substr(0, base.module.rfind('.'));
    const auto is_outer = [&](const LoraFactors& other) { return other.base.module == wrapper + kOutputStack; };
    if (base.module.ends_with(kInputStack) && std::ranges::any_of(lora, is_outer)) wrapper += kInnerWrapper;
    files.config["target_parameters"].push_back(base.module);
    pack(transposed ? files.tensors : files.newer_tensors, wrapper, a, b);
    if (transposed) continue;
    pack(files.tensors, wrapper, b.mT(), a.mT());
    files.config["peft_version"] = "0.18.1";
  }
}

void unpack_expert_factors(std::map<std::string, StoredFactors>& factors, const PeftConfig& config, bool transposed) {
  std::map<std::string, StoredFactors> result;
  for (const auto& [wrapper, pair] : factors) {
    const bool inner = wrapper.ends_with(concat(".experts", kInnerWrapper));
    if (!inner && !wrapper.ends_with(".experts")) {
      result[wrapper] = pair;
      continue;
    }
    const auto parent = inner ? wrapper.substr(0, wrapper.rfind('.')) : wrapper;
    const auto module =
        parent + (inner || !config.targets_parameter(parent + kOutputStack) ? kInputStack : kOutputStack);
    result[module] = unpacked(module, pair, config.lora().rank, !transposed && !config.is_from(0, 19));
  }
  factors = std::move(result);
}

}  // namespace tokengraft
