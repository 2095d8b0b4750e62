#include "peft/expert_factors.h"

#include <algorithm>
#include <array>
#include <regex>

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
  auto result = packed;
  result.a = LazyTensor(swapped ? b.mT() : a);
  result.b = LazyTensor(swapped ? a.mT() : b);
  return result;
}

/// The stated release need not be the one that wrote the tensors, so it decides only if every stack is square.
bool are_swapped(const std::map<std::string, StoredFactors>& stacks, const PeftConfig& config, const BaseTables& base) {
  for (const auto& [module, packed] : stacks) {
    const bool reads_stream = packed.a.shape()[1] == base.width;
    const bool writes_stream = packed.b.shape()[0] == base.width;
    if (reads_stream != writes_stream) return reads_stream != module.ends_with(kInputStack);
  }
  // 0.18 takes every stack for [experts, in, out], and 0.19.0 has both kinds the wrong way round.
  const auto version = config.version();
  return base.experts_transposed ? version == std::array{0, 19, 0} : version < std::array{0, 19, 1};
}

/// The LoRA of one matrix of one expert.
struct ExpertPiece {
  std::int64_t expert = 0;
  std::int64_t place = 0;  ///< Among the stack's matrices of that expert: 1 for an up, else 0.
  StoredFactors factors;
};

/// It has the scale of the first piece. A matrix that has no piece gets zeros.
StoredFactors stacked(const std::vector<ExpertPiece>& pieces, std::int64_t experts, std::int64_t matrices) {
  std::array<std::int64_t, 2> ranks{};
  for (const auto& piece : pieces) ranks.at(piece.place) = std::max(ranks.at(piece.place), piece.factors.a.shape()[0]);
  const auto& first = pieces.front().factors;
  const auto outputs = first.b.shape()[0];
  const auto a = at::zeros({experts, ranks[0] + ranks[1], first.a.shape()[1]}, at::kFloat);
  const auto b = at::zeros({experts, matrices * outputs, a.size(1)}, at::kFloat);
  for (const auto& [expert, place, factors] : pieces) {
    const auto rank = factors.a.shape()[0];
    a[expert].narrow(0, place * ranks[0], rank).copy_(factors.a.map());
    b[expert]
        .narrow(0, place * outputs, outputs)
        .narrow(1, place * ranks[0], rank)
        .copy_(factors.b.map())
        .mul_(factors.scale / first.scale);
  }
  return {.a = LazyTensor(a), .b = LazyTensor(b), .scale = first.scale};
}

}  // namespace

void add_expert_factors(AdapterFiles& files, const std::vector<LoraFactors>& lora) {
  for (const auto& factors : lora) {
    if (factors.kind != LoraKind::experts) continue;
    const auto& module = factors.base.module;
    auto wrapper = module.substr(0, module.rfind('.'));
    const auto is_outer = [&](const LoraFactors& other) { return other.base.module == wrapper + kOutputStack; };
    if (module.ends_with(kInputStack) && std::ranges::any_of(lora, is_outer)) wrapper += kInnerWrapper;
    files.config["target_parameters"].push_back(module);
    files.config["peft_version"] = "0.19.1";
    pack(files.tensors, wrapper, factors.a, factors.b);
  }
}

void stack_expert_factors(std::map<std::string, StoredFactors>& factors, const DecoderConfig& model) {
  const auto& names = model.names;
  // The layer, the expert and the matrix: "model.layers.0.block_sparse_moe.experts.3.w1".
  static const std::regex of_one(R"((?:^|\.)(\d{1,5})\.\w{1,32}\.experts\.(\d{1,5})\.(\w{1,32})$)");
  std::map<std::pair<std::int64_t, bool>, std::vector<ExpertPiece>> stacks;  // By layer, and whether it is the input.
  std::erase_if(factors, [&](const auto& item) {
    const auto& [module, own] = item;
    std::smatch parts;
    if (own.a.shape().size() != 2 || !std::regex_search(module, parts, of_one)) return false;
    const std::int64_t layer = std::stoi(parts[1]);
    const std::int64_t expert = std::stoi(parts[2]);
    const auto matrix = std::ranges::find(names.expert_matrices, parts[3].str()) - names.expert_matrices.begin();
    const auto* experts =
        layer < model.layer_count() ? std::get_if<ExpertsConfig>(&model.layers[layer].feed_forward) : nullptr;
    if (experts == nullptr || expert >= experts->experts || matrix > 2) return false;
    if (own.magnitude || own.bias) {
      fail(ErrorKind::unsupported, "The adapter has ", own.bias ? "lora_bias" : "DoRA", " on ", in_quotes(module),
           ", which stacked experts cannot take. Merge it into the model as published, which stores them apart.");
    }
    const auto inner = experts->intermediate_size;
    own.require_shape(module, matrix < 2 ? inner : model.hidden_size, matrix < 2 ? model.hidden_size : inner);
    stacks[{layer, matrix < 2}].push_back({expert, matrix == 1 ? 1 : 0, own});
    return true;
  });
  for (const auto& [key, pieces] : stacks) {
    const auto& [layer, is_input] = key;
    const auto module =
        concat(names.prefix, names.layers, '.', layer, '.', names.experts, is_input ? kInputStack : kOutputStack);
    const auto experts = std::get<ExpertsConfig>(model.layers[layer].feed_forward).experts;
    if (!factors.emplace(module, stacked(pieces, experts, is_input ? 2 : 1)).second)
      fail(ErrorKind::damaged, "The adapter has LoRA for ", in_quotes(module),
           " both as a stack and expert by expert.");
  }
}

void unpack_expert_factors(std::map<std::string, StoredFactors>& factors, const PeftConfig& config,
                           const BaseTables& base) {
  std::map<std::string, StoredFactors> stacks;
  std::erase_if(factors, [&](const auto& item) {
    const auto& wrapper = item.first;
    const bool inner = wrapper.ends_with(concat(".experts", kInnerWrapper));
    if (!inner && !wrapper.ends_with(".experts")) return false;
    const auto parent = inner ? wrapper.substr(0, wrapper.rfind('.')) : wrapper;
    const bool is_input = inner || !config.targets_parameter(parent + kOutputStack);
    stacks[parent + (is_input ? kInputStack : kOutputStack)] = item.second;
    return true;
  });
  const bool swapped = are_swapped(stacks, config, base);
  for (const auto& [module, packed] : stacks)
    factors[module] = unpacked(module, packed, config.lora_of(module).rank, swapped);
}

}  // namespace tokengraft
