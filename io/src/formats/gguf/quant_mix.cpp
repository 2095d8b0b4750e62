#include "formats/gguf/quant_mix.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

struct Mix {
  GgufQuantization quantization;
  std::string_view name;
  std::int64_t file_type;
  BlockType usual;
  bool favours_layers = false;  ///< Some layers' values and down projections are in q6_k.
};

constexpr std::array kMixes = {Mix{GgufQuantization::q8_0, "q8_0", 7, BlockType::q8_0},
                               Mix{GgufQuantization::q6_k, "q6_k", 18, BlockType::q6_k},
                               Mix{GgufQuantization::q5_k_m, "q5_k_m", 17, BlockType::q5_k, true},
                               Mix{GgufQuantization::q4_k_m, "q4_k_m", 15, BlockType::q4_k, true},
                               Mix{GgufQuantization::q4_0, "q4_0", 2, BlockType::q4_0}};

const Mix& mix_of(GgufQuantization quantization) {
  return *std::ranges::find(kMixes, quantization, &Mix::quantization);
}

/// "attn_v" of "blk.3.attn_v.weight". Empty for what is never quantised.
std::string_view matrix_role(const GgufTensor& tensor) {
  constexpr std::string_view kEnding = ".weight";
  constexpr std::array kExact = {"ffn_gate_inp", "per_layer_model_proj", "position_embd",
                                 "token_types",  "ssm_conv1d",           "conv"};
  std::string_view role = tensor.name;
  if (!role.ends_with(kEnding) || tensor.values.numel() == tensor.values.shape().back()) return {};
  role.remove_suffix(kEnding.size());
  role.remove_prefix(role.rfind('.') + 1);
  return std::ranges::count(kExact, role) > 0 ? std::string_view() : role;
}

bool makes_values(std::string_view role) { return role == "attn_v" || role == "attn_qkv"; }

/// The first and the last eighth, and every third between them.
bool is_favoured(std::int64_t place, std::int64_t count) {
  return place < count / 8 || place >= 7 * count / 8 || (place - count / 8) % 3 == 2;
}

/// A row that is no multiple of 256 takes a type with more bits and shorter blocks, and any other stays in f16.
BlockType type_that_fits(BlockType type, std::int64_t width) {
  if (width % block_weights(type) == 0) return type;
  const auto shorter = type == BlockType::q4_k   ? BlockType::q5_0
                       : type == BlockType::q5_k ? BlockType::q5_1
                                                 : BlockType::q8_0;
  return width % block_weights(shorter) == 0 ? shorter : BlockType::f16;
}

}  // namespace

std::optional<GgufQuantization> find_gguf_quantization(std::string_view name) {
  const auto lower = lower_case(name);
  for (const auto& mix : kMixes) {
    if (mix.name == lower || mix.name == lower + "_0") return mix.quantization;
  }
  return std::nullopt;
}

std::vector<BlockType> mixed_types(const std::vector<GgufTensor>& tensors, GgufQuantization quantization,
                                   const GgufArchitecture& architecture, const DecoderConfig& model) {
  const auto* experts = std::get_if<ExpertsConfig>(&model.layers.back().feed_forward);
  const bool has_8_experts = experts != nullptr && experts->experts == 8;
  const auto& attention = attention_of(model);
  // llama.cpp knows the models of 70B by their depth.
  const bool is_70b = model.layer_count() == 80 &&
                      (architecture.is("qwen2") || (architecture.is("llama") && attention.heads != attention.kv_heads));
  const bool has_head = std::ranges::count(tensors, "output.weight", &GgufTensor::name) > 0;
  const auto value_count = std::ranges::count_if(tensors, makes_values, matrix_role);
  std::int64_t values_seen = 0;
  std::int64_t downs_seen = 0;

  const auto wanted = [&](std::string_view role) {
    const auto& mix = mix_of(quantization);
    const bool is_q4_k = mix.usual == BlockType::q4_k;
    if (role == "output" || (role.ends_with("token_embd") && !has_head))
      return mix.usual == BlockType::q8_0 ? BlockType::q8_0 : BlockType::q6_k;
    if (has_8_experts && (makes_values(role) || role == "attn_k")) return BlockType::q8_0;
    if (has_8_experts && is_q4_k && role == "attn_output") return BlockType::q5_k;
    if (!mix.favours_layers) return mix.usual;
    if (role.starts_with("ffn_down") && is_favoured(downs_seen++, model.layer_count())) return BlockType::q6_k;
    if (makes_values(role) && is_favoured(values_seen++, value_count)) return BlockType::q6_k;
    return makes_values(role) && is_70b ? BlockType::q5_k : mix.usual;
  };
  std::vector<BlockType> types;
  for (const auto& tensor : tensors) {
    const auto role = matrix_role(tensor);
    types.push_back(quantization == GgufQuantization::none || role.empty()
                        ? block_type_of(tensor.values.dtype())
                        : type_that_fits(wanted(role), tensor.values.shape().back()));
  }
  return types;
}

std::int64_t gguf_file_type(DType dtype, GgufQuantization quantization) {
  if (quantization != GgufQuantization::none) return mix_of(quantization).file_type;
  return dtype == DType::F32 ? 0 : dtype == DType::F16 ? 1 : 32;
}

}  // namespace tokengraft
