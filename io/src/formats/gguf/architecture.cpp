#include "formats/gguf/architecture.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

const std::map<std::string, GgufArchitecture>& architectures() {
  const auto like_llama = [](const char* name) {
    return GgufArchitecture{.name = name,
                            .turns_pairs = true,
                            .rope_divisors = true,
                            .longrope = true,
                            .qkv_bias = true,
                            .output_bias = true,
                            .mlp_bias = true};
  };
  const GgufArchitecture bert{
      .name = "bert", .own_head_dim = false, .qkv_bias = true, .output_bias = true, .mlp_bias = true};
  static const std::map<std::string, GgufArchitecture> all = {
      {"bert", bert},
      {"camembert", bert},
      {"distilbert", bert},
      {kEmbeddingGemma, {.name = "gemma-embedding", .windows = true, .takes_dense = true}},
      {"eurobert", {.name = "eurobert", .own_head_dim = false}},
      {"gemma2", {.name = "gemma2", .windows = true, .takes_head = false}},
      {"gemma3_text", {.name = "gemma3", .windows = true}},
      {"gemma4_text", {.name = "gemma4", .rope_divisors = true, .windows = true}},
      {"glm", {.name = "chatglm", .turns_pairs = true, .partial_rope = true, .own_head_dim = false, .qkv_bias = true}},
      {"glm4", {.name = "glm4", .turns_pairs = true, .partial_rope = true, .qkv_bias = true}},
      {"gpt2", {.name = "gpt2", .qkv_bias = true, .output_bias = true, .mlp_bias = true}},
      {"gpt_neox",
       {.name = "gptneox",
        .partial_rope = true,
        .own_head_dim = false,
        .qkv_bias = true,
        .output_bias = true,
        .mlp_bias = true,
        .needs_head = true}},
      {"gpt_oss", {.name = "gpt-oss", .qkv_bias = true, .output_bias = true, .windows = true, .needs_head = true}},
      {"granite", like_llama("granite")},
      {"granitemoehybrid", like_llama("granite")},
      {"jina_embeddings_v3",
       {.name = "jina-bert-v3",
        .own_head_dim = false,
        .qkv_bias = true,
        .output_bias = true,
        .mlp_bias = true,
        .fuses_qkv = true}},
      {"lfm2", {.name = "lfm2", .own_head_dim = false}},
      {"llama", like_llama("llama")},
      {"ministral", like_llama("llama")},
      {"ministral3", like_llama("mistral3")},
      {"mistral", like_llama("llama")},
      {"mixtral", like_llama("llama")},
      {"modernbert", {.name = "modern-bert", .own_head_dim = false, .windows = true}},
      {"nomic_bert", {.name = "nomic-bert", .own_head_dim = false, .fuses_qkv = true}},
      {"olmo2", {.name = "olmo2", .own_head_dim = false, .needs_head = true}},
      {"olmo3", {.name = "olmo2", .own_head_dim = false, .windows = true, .needs_head = true}},
      {"phi3", {.name = "phi3", .partial_rope = true, .longrope = true, .own_head_dim = false}},
      {"qwen2", {.name = "qwen2", .own_head_dim = false, .qkv_bias = true}},
      {"qwen3", {.name = "qwen3"}},
      {"qwen3_5_text", {.name = "qwen35", .partial_rope = true}},
      {"qwen3_moe", {.name = "qwen3moe"}},
      {"roberta", bert},
      {"smollm3", {.name = "smollm3", .turns_pairs = true}},
      {"xlm-roberta", bert},
  };
  return all;
}

// What follows builds the model that llama.cpp would make of the file. It starts from nothing, so a setting that is not
// carried differs.

std::optional<Rope> exported_rope(const GgufArchitecture& to, const DecoderConfig& model, std::int64_t layer) {
  const auto& own = model.layers[layer].attention();
  if (to.is("smollm3") ? (layer + 1) % 4 == 0 : !attention_of(model).rope) return std::nullopt;
  const bool sliding = to.windows && own.window > 0;
  const auto source = attention_of(model, sliding).rope.value_or(Rope());
  Rope rope{.dims = to.partial_rope ? source.dims : own.head_dim, .theta = source.theta, .layout = source.layout};
  if (sliding && to.is("olmo2")) rope.theta = attention_of(model).rope->theta;
  const bool scaled_apart = to.is("gemma3") || to.is("gemma4");
  if (sliding && (scaled_apart || to.is("olmo2"))) return rope;
  if (model.encoder && (to.windows || source.scaling != RopeScaling::dynamic)) return rope;  // That cuts the context.

  const bool usual_yarn = source.low_turns == 1 && source.high_turns == 32 && (source.whole_bounds || to.is("gpt-oss"));
  const bool carried = source.scaling == RopeScaling::longrope ? to.longrope
                       : source.scaling == RopeScaling::yarn   ? !scaled_apart && (usual_yarn || to.rope_divisors)
                       : source.scaling == RopeScaling::llama3 ? to.rope_divisors
                                                               : source.still_waves == 0 || to.rope_divisors;
  return carried && rope.dims == source.dims ? source : rope;
}

AttentionConfig exported(const AttentionConfig& own, const GgufArchitecture& to, const DecoderConfig& model,
                         std::int64_t layer) {
  const bool needs_biases = to.is("gptneox") || to.is("gpt-oss");
  return {.heads = own.heads,
          .kv_heads = own.kv_heads,
          .head_dim = to.own_head_dim ? attention_of(model, own.window > 0).head_dim : model.hidden_size / own.heads,
          .scale = own.scale,
          .window = own.window,  // Where it has none, the context is cut.
          .rope = exported_rope(to, model, layer),
          .borrows_keys_from = own.borrows_keys_from,
          .norms = own.norms,
          .value_norm = own.value_norm,
          .values_are_keys = own.values_are_keys,
          .gated = own.gated,
          .sinks = own.sinks,
          .score_cap = to.is("gemma2") && own.score_cap == 0 ? 50 : own.score_cap,
          .query_growth = own.query_growth,
          .qkv_bias = needs_biases || (own.qkv_bias && to.qkv_bias),
          .output_bias = needs_biases || (own.output_bias && to.output_bias),
          .causal = !model.encoder};
}

ConvolutionConfig exported(const ConvolutionConfig& own, const GgufArchitecture&, const DecoderConfig&, std::int64_t) {
  return {.taps = std::max<std::int64_t>(own.taps, 2)};
}

DeltaNetConfig exported(const DeltaNetConfig& own, const GgufArchitecture&, const DecoderConfig&, std::int64_t) {
  return {.key_heads = own.key_heads,
          .value_heads = own.value_heads,
          .key_dim = own.key_dim,
          .value_dim = own.key_dim,
          .taps = own.taps};
}

MlpConfig exported(const MlpConfig& own, const GgufArchitecture& to, const DecoderConfig&, std::int64_t) {
  // llama.cpp's GELU is a table in f16, which is coarser than the difference between the two kinds.
  const auto gelu = own.activation == Activation::gelu ? Activation::gelu : Activation::gelu_tanh;
  return {.intermediate_size = own.intermediate_size,
          .activation = !own.gated || to.is("modern-bert") || to.name.starts_with("gemma") ? gelu : Activation::silu,
          .gated = own.gated,
          .bias = own.bias && to.mlp_bias};
}

ExpertsConfig exported(const ExpertsConfig& own, const GgufArchitecture&, const DecoderConfig&, std::int64_t) {
  return {.experts = own.experts,
          .chosen = own.chosen,
          .intermediate_size = own.intermediate_size,
          .bias = own.bias,
          .limit = own.limit};
}

DecoderConfig as_exported(const DecoderConfig& model, const GgufArchitecture& to) {
  DecoderConfig result{.family = model.family,
                       .vocab_size = model.vocab_size,
                       .hidden_size = model.hidden_size,
                       .context = model.context,
                       .norm = to.is("modern-bert") ? NormKind::layer_unbiased : model.norm,
                       .norm_epsilon = model.norm_epsilon,
                       .learned_positions = model.learned_positions,
                       .tied_head = model.tied_head,
                       .embedding_scale = model.embedding_scale,
                       .residual_scale = model.residual_scale,
                       .logit_cap = to.is("gemma2") && model.logit_cap == 0 ? 30 : model.logit_cap,
                       .logit_scale = model.logit_scale,
                       .layer_input_size = model.layer_input_size,
                       .encoder = model.encoder,
                       .has_head = model.has_head,
                       .names = model.names};
  for (std::int64_t i = 0; i < model.layer_count(); ++i) {
    const auto& own = model.layers[i];
    auto& layer = result.layers.emplace_back(LayerConfig{.mixer_norms = own.mixer_norms,
                                                         .feed_forward_norms = own.feed_forward_norms,
                                                         .parallel = own.parallel,
                                                         .scaled = own.scaled});
    std::visit([&](const auto& kind) { layer.mixer = exported(kind, to, model, i); }, own.mixer);
    std::visit([&](const auto& kind) { layer.feed_forward = exported(kind, to, model, i); }, own.feed_forward);
  }
  return result;
}

bool starts_with_full_attention(const DecoderConfig& model) { return model.family == "modernbert"; }

/// Some of llama.cpp's programs take only a regular order of layers.
std::optional<std::string> irregular_layer(const DecoderConfig& model, const GgufArchitecture& to) {
  const bool periodic = (to.windows && !to.is("gemma4")) || to.is("qwen35");
  const auto period = full_attention_period(model);
  for (std::int64_t i = 0; i < model.layer_count(); ++i) {
    const auto& layer = model.layers[i];
    const auto place = starts_with_full_attention(model) ? i : i + 1;
    if (periodic && is_short_sighted(layer) != (place % period != 0)) return "its layer_types, which do not repeat";
    if (to.is("qwen3moe") && std::holds_alternative<MlpConfig>(layer.feed_forward))
      return "its dense layers (mlp_only_layers, decoder_sparse_step)";
    // It lends the keys of the last two layers that have any, by their place alone.
    const auto* own = layer.if_attention();
    if (own == nullptr || !own->borrows_keys_from) continue;
    const auto lender = *own->borrows_keys_from;
    const auto after = lender + (own->window > 0 ? 2 : 1);
    if (after > i || !model.layers[after].attention().borrows_keys_from ||
        model.layers[after - 1].attention().borrows_keys_from)
      return "its num_kv_shared_layers, which do not follow a sliding layer and a full one";
  }
  return std::nullopt;
}

}  // namespace

GgufArchitecture gguf_architecture(const DecoderConfig& model) {
  const auto found =
      architectures().find(model.encoder && model.family == "gemma3_text" ? kEmbeddingGemma : model.family);
  if (found == architectures().end())
    fail(ErrorKind::unsupported, "llama.cpp does not run ", model.family, ", so it has no GGUF form.");
  auto lost = irregular_layer(model, found->second);
  if (!found->second.takes_head && model.has_head && !model.tied_head) lost = "a head that is not tied to the table";
  if (!lost) lost = first_difference(model, as_exported(model, found->second));
  if (lost)
    fail(ErrorKind::unsupported, "llama.cpp cannot run this ", model.family, ": a GGUF file has no place for ", *lost,
         ".");
  return found->second;
}

const AttentionConfig& attention_of(const DecoderConfig& model, bool sliding) {
  const AttentionConfig* any = nullptr;
  for (const auto& layer : model.layers) {
    const auto* attention = layer.if_attention();
    if (attention != nullptr && (attention->window > 0) == sliding) return *attention;
    if (any == nullptr) any = attention;
  }
  if (any == nullptr)
    fail(ErrorKind::unsupported, "GGUF export needs a layer with attention, and layer_types has none.");
  return *any;
}

std::optional<std::pair<std::string, GgufArchitecture>> find_gguf_architecture(std::string_view name) {
  for (const auto& entry : architectures()) {
    if (entry.second.is(name)) return entry;
  }
  return std::nullopt;
}

// It knows the largest Gemmas by their depth.
bool scales_by_width(const GgufArchitecture& architecture, std::int64_t layers) {
  return (architecture.is("gemma2") && layers == 46) || (architecture.is("gemma3") && layers == 62);
}

double llama_cpp_scale(const GgufArchitecture& architecture, const DecoderConfig& model,
                       const AttentionConfig& attention) {
  if (architecture.is("granite") || architecture.is("gemma4")) return attention.scale;
  return 1 / std::sqrt(scales_by_width(architecture, model.layer_count()) ? model.hidden_size / attention.heads
                                                                          : attention.head_dim);
}

bool is_short_sighted(const LayerConfig& layer) {
  return layer.if_attention() == nullptr || layer.attention().window > 0;
}

std::int64_t full_attention_period(const DecoderConfig& model) {
  const auto first = model.layers.begin() + (starts_with_full_attention(model) ? 1 : 0);
  return std::find_if_not(first, model.layers.end(), is_short_sighted) - first + 1;
}

}  // namespace tokengraft
