#include "tokengraft/surgery/architecture.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"

#include "architectures/model_config.h"
#include "architectures/table_names.h"

namespace tokengraft {
namespace {

struct TraitRow {
  Trait trait;
  std::string_view types;  ///< Each between spaces.
};

/// tests/stress/test_architectures.py holds this table, and the next, against every architecture of transformers.
constexpr auto kTraits = std::to_array<TraitRow>({
    {Trait::counts_positions_from_padding,
     " altclip altclip_text_model bridgetower bridgetower_text_model camembert clap clap_text_model data2vec-text esm "
     "fsmt ibert kosmos-2 kosmos-2.5 layoutlmv3 lilt longformer luke m2m_100 markuplm mpnet nllb-moe prophetnet "
     "roberta "
     "roberta-prelayernorm seamless_m4t seamless_m4t_v2 speech_to_text speecht5 trocr xglm xlm-roberta xlm-roberta-xl "
     "xmod "},
    {Trait::pools_at_largest_id,
     " owlvit owlvit_text_model owlv2 owlv2_text_model sam3_lite_text sam3_lite_text_text_model "},
    {Trait::pools_there_if_end_is_2,
     " clip clip_text_model clipseg clipseg_text_model groupvit groupvit_text_model xclip xclip_text_model "},
    {Trait::marks_by_id_after_end, " whisper "},
    {Trait::hashes_ids, " blt qwen4_exp qwen4_exp_text "},
    {Trait::has_rows_by_id_range, " gemma3n gemma3n_text idefics "},
    {Trait::needs_tie_flag,
     " longt5 mt5 pop2piano prophetnet seamless_m4t seamless_m4t_v2 switch_transformers t5 t5gemma t5gemma2 udop umt5 "
     "zamba zamba2 "},
    {Trait::transposes_layers, " decision_transformer gpt-sw3 gpt2 imagegpt openai-gpt "},
    {Trait::transposes_experts, " gpt_oss "},
    {Trait::overflows_f16,
     " gemma2 gemma3 gemma3_text gemma3n gemma3n_text gemma4 gemma4_text longt5 mt5 switch_transformers t5 t5gemma "
     "t5gemma2 umt5 "},
});

struct RenameRow {
  std::string_view types;  ///< Each between spaces; empty for all.
  std::string_view stored;
  std::string_view loaded;
};

/// What transformers calls a part once it is loaded. The wrappers in `kWrappers` come and go besides.
constexpr auto kRenames = std::to_array<RenameRow>({
    {"", ".embed_out.", ".lm_head."},
    {"", ".vision_tower.vision_model.", ".vision_tower."},
    {"", ".block_sparse_moe.", ".mlp."},
    {" altclip ", ".layer.", ".layers."},
    {" clip_text_model siglip_text_model ", ".text_model.", "."},
    {" t5gemma2 ", ".encoder.text_model.", ".encoder."},
    {" nemotron_h ", ".backbone.", ".model."},
    {" axk2 ", ".q_b_proj.", ".q_gate_proj."},
    {" kimi_k25 ", ".blocks.", ".layers."},
    {" qianfan_ocr ", ".encoder.layers.", ".layers."},
    {" cosmos3_omni ", ".visual.", "."},
    {" cosmos3_omni ", ".to_q.", ".q_proj."},
    {" cosmos3_omni ", ".to_k.", ".k_proj."},
    {" cosmos3_omni ", ".to_v.", ".v_proj."},
    {" cosmos3_omni ", ".to_out.", ".o_proj."},
    {" inkling_mm_model ", ".llm.unembed.", ".lm_head."},
    {" deepseek_v4 ", ".head.", ".lm_head."},
    {" deepseek_v4 ", ".attn.", ".self_attn."},
    {" deepseek_v4 ", ".wq_a.", ".q_a_proj."},
    {" deepseek_v4 ", ".self_attn.wq_b.", ".self_attn.q_b_proj."},
    {" deepseek_v4 ", ".wkv.", ".kv_proj."},
    {" deepseek_v4 ", ".wo_b.", ".o_b_proj."},
});

constexpr std::array kWrappers = {".language_model.", ".model."};

bool is_among(const OrderedJson& config, std::string_view types, bool nested) {
  if (!config.is_object()) return false;
  const auto type = config.find("model_type");
  if (type != config.end() && type->is_string() &&
      types.find(' ' + type->get<std::string>() + ' ') != std::string_view::npos)
    return true;
  return nested && std::ranges::any_of(config, [&](const OrderedJson& inner) { return is_among(inner, types, true); });
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size() - 1))
    text.replace(at, from.size(), to);
}

/// What a stored name and a loaded one have in common.
std::string bare_name(const std::string& name, const OrderedJson& config) {
  auto bare = '.' + name;
  for (const auto& row : kRenames) {
    if (bare.find(row.stored) != std::string::npos && (row.types.empty() || is_among(config, row.types, false)))
      replace_all(bare, row.stored, row.loaded);
  }
  for (const char* wrapper : kWrappers) replace_all(bare, wrapper, ".");
  return bare;
}

}  // namespace

bool has_trait(const OrderedJson& config, Trait trait) {
  return is_among(config, std::ranges::find(kTraits, trait, &TraitRow::trait)->types, true);
}

bool is_weight_of(const std::string& tensor, const std::string& module, const OrderedJson& config) {
  const auto name = module + ".weight";
  // A checkpoint that is saved without its head, or an adapter that is trained so, lacks the first part of the name.
  return name == tensor || name.substr(name.find('.') + 1) == tensor || name == tensor.substr(tensor.find('.') + 1) ||
         bare_name(name, config) == bare_name(tensor, config);
}

bool is_head_name(const std::string& module) {
  const auto known = look_up_table_name(module + ".weight");
  return known && known->role == TableRole::head;
}

void untie_head(Checkpoint& model, const std::string& table, const std::string& head) {
  constexpr const char* kKey = "tie_word_embeddings";
  auto config = model.config();
  // transformers 5 keeps apart two tensors that are stored with different values, whatever the flag says.
  if (has_trait(config, Trait::needs_tie_flag)) return;
  config[kKey] = false;
  if (config.contains("tie_embedding")) config["tie_embedding"] = false;
  config[text_config_path(config)][kKey] = false;
  model.set_config(config);
  const auto parent_of = [](const std::string& name, std::string_view ending) {
    return ('.' + name).ends_with(concat('.', ending)) ? std::optional(name.substr(0, name.size() - ending.size()))
                                                       : std::nullopt;
  };
  // The flag also tied an encoder's and a decoder's table to the shared one, and a masked head's two biases.
  if (const auto parent = parent_of(table, "shared.weight")) {
    for (const char* side : {"encoder", "decoder"})
      model.tensors.emplace(concat(*parent, side, ".embed_tokens.weight"), model.tensor(table));
  }
  if (const auto parent = parent_of(head, "decoder.weight"); parent && model.tensors.contains(*parent + "bias"))
    model.tensors.emplace(*parent + "decoder.bias", model.tensor(*parent + "bias"));
}

}  // namespace tokengraft
