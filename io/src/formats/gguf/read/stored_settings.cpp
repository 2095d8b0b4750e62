#include "formats/gguf/read/stored_settings.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>

#include "tokengraft/core/error.h"

// A default here is llama.cpp's, for a key that an older converter did not write.
namespace tokengraft {
namespace {

constexpr std::int64_t kMostLayers = 4096;
constexpr std::int64_t kMostHeadSize = 1 << 16;
constexpr std::int64_t kMostExperts = 1 << 17;  ///< In all layers.

[[noreturn]] void refuse_stored(const StoredSettings& settings, const std::string& name) {
  fail(ErrorKind::unsupported, "tokengraft cannot follow its ", in_quotes(settings.key(name)), ".");
}

/// Builds a config.json, in the spelling that transformers 4 and 5 both read where there is one.
struct ConfigReader {
  const StoredSettings& settings;
  std::string family;
  std::int64_t layers = settings.size("block_count") - settings.size("nextn_predict_layers", 0);
  std::int64_t width = settings.size("embedding_length");
  std::int64_t heads = std::max<std::int64_t>(settings.size("attention.head_count"), 1);
  std::int64_t head_dim = settings.size("attention.key_length", width / heads);
  OrderedJson config = OrderedJson::object();

  [[nodiscard]] bool has(const std::string& tensor) const { return settings.header.tensor(tensor) != nullptr; }

  [[nodiscard]] bool any_layer_has(const std::string& ending) const {
    return std::ranges::any_of(settings.header.tensors,
                               [&](const auto& tensor) { return tensor.name.ends_with(ending); });
  }

  [[nodiscard]] bool has_query_bias() const { return any_layer_has("attn_q.bias") || any_layer_has("attn_qkv.bias"); }

  [[nodiscard]] std::int64_t rows_of(const std::string& name) const {
    const auto* tensor = settings.header.tensor(name);
    if (tensor == nullptr || tensor->shape.empty())
      fail(ErrorKind::not_found, "It has no tensor ", in_quotes(name), ".");
    return tensor->shape.size() == 1 ? 1 : tensor->shape.front();
  }

  void set(const OrderedJson& more) { config.update(more); }

  void set_layer_types(const char* other, const std::function<bool(std::int64_t)>& is_other) {
    auto& types = config["layer_types"] = OrderedJson::array();
    for (std::int64_t i = 0; i < layers; ++i) types.push_back(is_other(i) ? other : "full_attention");
  }

  /// The file lists the layers that slide, or says that each so many'th does not.
  void set_windows(std::int64_t window, std::int64_t usual_period) {
    const std::string name = "attention.sliding_window_pattern";
    const auto* pattern = settings.header.key(settings.key(name));
    const bool listed = pattern != nullptr && pattern->type == GgufType::array;
    const auto slides = listed ? settings.sizes(name, layers) : std::vector<std::int64_t>();
    const auto period = listed ? 0 : settings.size(name, usual_period);
    window = settings.size("attention.sliding_window", window);
    set_layer_types("sliding_attention", [&](auto i) {
      return window > 0 && (listed ? slides[i] != 0 : period == 0 || (i + 1) % period != 0);
    });
    config["sliding_window"] = window > 0 ? window : settings.size("context_length");
  }

  void set_rope() {
    const auto dims = settings.size("rope.dimension_count", head_dim);
    if (dims > head_dim || head_dim < 1) refuse_stored(settings, "rope.dimension_count");
    const double theta = settings.number("rope.freq_base", 10000);
    if ((settings.is("gemma2") || settings.is("gpt-oss")) && settings.number("rope.freq_base_swa", theta) != theta)
      refuse_stored(settings, "rope.freq_base_swa");
    const auto scaling = stored_rope_scaling(settings, dims, theta);
    const bool is_neox = settings.is("gptneox");
    config[is_neox ? "rotary_emb_base" : "rope_theta"] = theta;
    if (dims != head_dim || settings.architecture.partial_rope)
      config[is_neox ? "rotary_pct" : "partial_rotary_factor"] = turning_share(dims, head_dim);
    if (scaling["rope_type"] != "default" || settings.is("gpt-oss")) config["rope_scaling"] = scaling;
    if (settings.is("phi3")) {
      config["original_max_position_embeddings"] =
          scaling.value("original_max_position_embeddings", settings.size("context_length"));
    }
  }

  /// For the families that came with transformers 5, which has all of RoPE's settings in one object.
  OrderedJson take_rope() {
    auto rope = config.value("rope_scaling", OrderedJson{{"rope_type", "default"}});
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (config.contains(key)) rope[key] = config[key];
      config.erase(key);
    }
    config.erase("rope_scaling");
    return rope;
  }

  void set_experts(const char* count_key) {
    set({{count_key, settings.size("expert_count")}, {"num_experts_per_tok", settings.size("expert_used_count")}});
  }

  void read_llama() {
    set({{"attention_bias", has_query_bias()}, {"mlp_bias", any_layer_has("ffn_up.bias")}});
    if (!settings.is("llama")) return;
    // transformers refuses a Llama whose heads do not divide its width.
    if (settings.size("expert_count", 0) == 0 && (width % heads == 0 || any_layer_has(".bias"))) return;
    family = settings.size("expert_count", 0) > 0 ? "mixtral" : "mistral";
    for (const char* key : {"attention_bias", "mlp_bias"}) config.erase(key);
    config["sliding_window"] = nullptr;
    if (family == "mixtral") set_experts("num_local_experts");
  }

  void read_ministral3() {
    auto rope = take_rope();
    rope["llama_4_scaling_beta"] = settings.number("attention.temperature_scale", 0);
    rope.emplace("original_max_position_embeddings",
                 settings.size("rope.scaling.original_context_length", settings.size("context_length")));
    set({{"rope_parameters", rope}, {"sliding_window", nullptr}});
  }

  void read_granite() {
    read_llama();
    set({{"attention_multiplier", settings.number("attention.scale", 1 / std::sqrt(head_dim))},
         {"embedding_multiplier", settings.number("embedding_scale", 1)},
         {"residual_multiplier", settings.number("residual_scale", 1)},
         {"logits_scaling", settings.number("logit_scale", 1)}});
    const bool turns = settings.header.flag(settings.key("rope.scaling.finetuned")).value_or(true);
    if (turns && settings.size("expert_shared_feed_forward_length", 0) == 0) return;
    family = "granitemoehybrid";
    set({{"position_embedding_type", turns ? "rope" : "nope"},
         {"layer_types", std::vector<std::string>(layers, "attention")},
         {"shared_intermediate_size", config["intermediate_size"]},
         {"num_local_experts", 0},
         {"num_experts_per_tok", 0},
         {"mamba_n_heads", 1}});
  }

  void read_qwen3_moe() {
    set_experts("num_experts");
    const auto shared_out =
        settings.size("feed_forward_length") / std::max<std::int64_t>(settings.size("expert_used_count"), 1);
    set({{"moe_intermediate_size", settings.size("expert_feed_forward_length", shared_out)}, {"norm_topk_prob", true}});
  }

  void read_qwen35() {
    const auto period = std::max<std::int64_t>(settings.size("full_attention_interval", 4), 1);
    set_layer_types("linear_attention", [&](auto i) { return (i + 1) % period != 0; });
    const auto value_heads = std::max<std::int64_t>(settings.size("ssm.time_step_rank"), 1);
    auto rope = take_rope();
    auto sections = settings.header.integers(settings.key("rope.dimension_sections"));
    sections.resize(3);
    rope.update({{"mrope_section", sections}, {"mrope_interleaved", true}});
    set({{"rope_parameters", rope},
         {"linear_conv_kernel_dim", settings.size("ssm.conv_kernel")},
         {"linear_num_key_heads", settings.size("ssm.group_count")},
         {"linear_num_value_heads", value_heads},
         {"linear_key_head_dim", settings.size("ssm.state_size")},
         {"linear_value_head_dim", settings.size("ssm.inner_size") / value_heads}});
  }

  void read_gemma() {
    const bool is_second = settings.is("gemma2");
    config.erase("hidden_act");
    set_windows(is_second ? 4096 : 0, is_second ? 2 : 6);
    const double cap = settings.number("final_logit_softcapping", is_second ? 30 : 0);
    set({{"hidden_activation", "gelu_pytorch_tanh"},
         {"final_logit_softcapping", cap > 0 ? OrderedJson(cap) : OrderedJson()}});
    if (is_second) config["attn_logit_softcapping"] = settings.number("attn_logit_softcapping", 50);
    if (settings.is("gemma4")) return;
    if (!is_second) config["rope_local_base_freq"] = settings.number("rope.freq_base_swa", 10000);
    config["query_pre_attn_scalar"] = scales_by_width(settings.architecture, layers) ? width / heads : head_dim;
  }

  void read_embedding_gemma() {
    read_decoder();
    read_gemma();
    config["use_bidirectional_attention"] = true;
  }

  void read_gemma4() {
    read_gemma();
    const auto kv_heads = settings.sizes("attention.head_count_kv", layers);
    const auto inner = settings.sizes("feed_forward_length", layers);
    const auto& types = config["layer_types"];
    const auto first_of = [&](const char* type) { return (std::ranges::find(types, type) - types.begin()) % layers; };
    const auto full = first_of("full_attention");
    const auto sliding = first_of("sliding_attention");
    const OrderedJson near = {{"rope_type", "default"}, {"rope_theta", settings.number("rope.freq_base_swa", 10000)}};
    const auto near_dim = settings.size("attention.key_length_swa", head_dim);
    if (settings.size("rope.dimension_count_swa", near_dim) != near_dim)
      refuse_stored(settings, "rope.dimension_count_swa");
    const auto far = take_rope();
    set({{"rope_parameters", {{"sliding_attention", near}, {"full_attention", far}}},
         {"head_dim", near_dim},
         {"global_head_dim", head_dim},
         {"num_key_value_heads", kv_heads[sliding]},
         {"num_global_key_value_heads", kv_heads[full]},
         {"attention_k_eq_v", !has(concat("blk.", full, ".attn_v.weight"))},
         {"intermediate_size", inner.front()},
         {"use_double_wide_mlp", inner.back() != inner.front()},
         {"num_kv_shared_layers", settings.size("attention.shared_kv_layers", 0)},
         {"hidden_size_per_layer_input", settings.size("embedding_length_per_layer_input", 0)},
         {"vocab_size_per_layer_input", rows_of("token_embd.weight")}});
  }

  void read_olmo() {
    if (settings.size("attention.sliding_window", 0) == 0) return;
    family = "olmo3";
    set_windows(0, 4);
  }

  void read_gpt_oss() {
    set_experts("num_local_experts");
    set_windows(128, 2);
    set({{"attention_bias", true}, {"intermediate_size", settings.size("expert_feed_forward_length")}});
  }

  void read_lfm2() {
    if (settings.size("attention.sliding_window", 0) > 0) refuse_stored(settings, "attention.sliding_window");
    const auto kv_heads = settings.sizes("attention.head_count_kv", layers);
    set_layer_types("conv", [&](auto i) { return kv_heads[i] == 0; });
    set({{"norm_eps", config["rms_norm_eps"]},
         {"conv_L_cache", settings.size("shortconv.l_cache")},
         {"block_auto_adjust_ff_dim", false}});
    config.erase("rms_norm_eps");
  }

  void read_glm() {
    if (settings.header.key(settings.key("rope.dimension_sections")) != nullptr)
      refuse_stored(settings, "rope.dimension_sections");
    config["attention_bias"] = has_query_bias();
  }

  void read_smollm3() { set({{"no_rope_layer_interval", 4}, {"use_sliding_window", false}}); }

  /// Llama's sizes, and RoPE.
  void read_decoder() {
    set({{"hidden_size", width},
         {"intermediate_size", settings.size("feed_forward_length", settings.size("expert_feed_forward_length", 0))},
         {"num_hidden_layers", layers},
         {"num_attention_heads", heads},
         {"num_key_value_heads", settings.size("attention.head_count_kv", heads)},
         {"max_position_embeddings", settings.size("context_length")},
         {"hidden_act", "silu"}});
    if (settings.architecture.own_head_dim || head_dim != width / heads || settings.is("chatglm"))
      config["head_dim"] = head_dim;
    if (!settings.is("gptneox")) config["rms_norm_eps"] = settings.number("attention.layer_norm_rms_epsilon");
    set_rope();
  }

  void read_gpt_neox() {
    config.erase("num_key_value_heads");
    set({{"hidden_act", "gelu"},
         {"layer_norm_eps", settings.number("attention.layer_norm_epsilon")},
         {"use_parallel_residual", settings.header.flag(settings.key("use_parallel_residual")).value_or(true)}});
  }

  void read_gpt2() {
    set({{"n_embd", width},
         {"n_inner", settings.size("feed_forward_length")},
         {"n_layer", layers},
         {"n_head", heads},
         {"n_positions", rows_of("position_embd.weight")},
         {"layer_norm_epsilon", settings.number("attention.layer_norm_epsilon")},
         {"activation_function", "gelu_new"}});
  }

  /// RoBERTa's files have lost the rows that set its positions apart from BERT's.
  void read_bert() {
    const auto inner = settings.size("feed_forward_length");
    const double epsilon = settings.number("attention.layer_norm_epsilon");
    config["max_position_embeddings"] = rows_of("position_embd.weight");
    if (!has("token_types.weight")) {
      if (epsilon != 1e-12) refuse_stored(settings, "attention.layer_norm_epsilon");
      family = "distilbert";
      return set({{"dim", width}, {"hidden_dim", inner}, {"n_layers", layers}, {"n_heads", heads}});
    }
    set({{"hidden_size", width},
         {"intermediate_size", inner},
         {"num_hidden_layers", layers},
         {"num_attention_heads", heads},
         {"layer_norm_eps", epsilon},
         {"type_vocab_size", rows_of("token_types.weight")}});
  }

  void read_rotary_bert() {
    set({{"hidden_size", width},
         {"intermediate_size", settings.size("feed_forward_length")},
         {"num_hidden_layers", layers},
         {"num_attention_heads", heads},
         {"max_position_embeddings", settings.size("context_length")},
         {"layer_norm_eps", settings.number("attention.layer_norm_epsilon")},
         {"type_vocab_size", rows_of("token_types.weight")}});
    set_rope();
  }

  void read_modernbert() {
    const auto window = settings.size("attention.sliding_window", 0);
    set({{"hidden_size", width},
         {"intermediate_size", settings.size("feed_forward_length")},
         {"num_hidden_layers", layers},
         {"num_attention_heads", heads},
         {"max_position_embeddings", settings.size("context_length")},
         {"norm_eps", settings.number("attention.layer_norm_epsilon")},
         {"hidden_activation", settings.header.text(settings.key("hidden_activation")).value_or("gelu")},
         {"global_rope_theta", settings.number("rope.freq_base", 10000)},
         {"local_rope_theta", settings.number("rope.freq_base_swa", 10000)},
         {"global_attn_every_n_layers", window > 0 ? settings.size("attention.sliding_window_pattern", 3) : 1},
         {"local_attention", window > 0 ? window : 128}});
    if (settings.number("rope.scaling.factor", 1) != 1) refuse_stored(settings, "rope.scaling.factor");
  }
};

struct StoredFamily {
  const char* model_class;
  void (ConfigReader::*read)() = nullptr;
};

const std::map<std::string, StoredFamily>& stored_families() {
  using Reader = ConfigReader;
  static const std::map<std::string, StoredFamily> all = {
      {"bert", {"BertModel", &Reader::read_bert}},
      {"distilbert", {"DistilBertModel"}},
      {kEmbeddingGemma, {"Gemma3TextModel", &Reader::read_embedding_gemma}},
      {"eurobert", {"EuroBertModel", &Reader::read_decoder}},
      {"gemma2", {"Gemma2ForCausalLM", &Reader::read_gemma}},
      {"gemma3_text", {"Gemma3ForCausalLM", &Reader::read_gemma}},
      {"gemma4_text", {"Gemma4ForCausalLM", &Reader::read_gemma4}},
      {"glm", {"GlmForCausalLM", &Reader::read_glm}},
      {"glm4", {"Glm4ForCausalLM", &Reader::read_glm}},
      {"gpt2", {"GPT2LMHeadModel", &Reader::read_gpt2}},
      {"gpt_neox", {"GPTNeoXForCausalLM", &Reader::read_gpt_neox}},
      {"gpt_oss", {"GptOssForCausalLM", &Reader::read_gpt_oss}},
      {"granite", {"GraniteForCausalLM", &Reader::read_granite}},
      {"granitemoehybrid", {"GraniteMoeHybridForCausalLM"}},
      {"jina_embeddings_v3", {"JinaEmbeddingsV3Model", &Reader::read_rotary_bert}},
      {"lfm2", {"Lfm2ForCausalLM", &Reader::read_lfm2}},
      {"llama", {"LlamaForCausalLM", &Reader::read_llama}},
      {"ministral3", {"Ministral3ForCausalLM", &Reader::read_ministral3}},
      {"mistral", {"MistralForCausalLM"}},
      {"mixtral", {"MixtralForCausalLM"}},
      {"modernbert", {"ModernBertModel", &Reader::read_modernbert}},
      {"nomic_bert", {"NomicBertModel", &Reader::read_rotary_bert}},
      {"olmo2", {"Olmo2ForCausalLM", &Reader::read_olmo}},
      {"olmo3", {"Olmo3ForCausalLM"}},
      {"phi3", {"Phi3ForCausalLM"}},
      {"qwen2", {"Qwen2ForCausalLM"}},
      {"qwen3", {"Qwen3ForCausalLM"}},
      {"qwen3_5_text", {"Qwen3_5ForCausalLM", &Reader::read_qwen35}},
      {"qwen3_moe", {"Qwen3MoeForCausalLM", &Reader::read_qwen3_moe}},
      {"smollm3", {"SmolLM3ForCausalLM", &Reader::read_smollm3}},
  };
  return all;
}

}  // namespace

std::int64_t StoredSettings::size(const std::string& name, std::optional<std::int64_t> fallback) const {
  const auto values = header.integers(key(name));
  if (values.empty() && !fallback) fail(ErrorKind::not_found, "It lacks the key ", in_quotes(key(name)), ".");
  const auto value = values.empty() ? *fallback : std::ranges::max(values);
  if (value < 0 || value > std::numeric_limits<std::int32_t>::max()) refuse_stored(*this, name);
  return value;
}

std::vector<std::int64_t> StoredSettings::sizes(const std::string& name, std::int64_t layers) const {
  const auto largest = size(name);
  auto values = header.integers(key(name));
  if (values.size() == 1) values.assign(layers, largest);
  if (std::ssize(values) < layers) refuse_stored(*this, name);
  return values;
}

double StoredSettings::number(const std::string& name, std::optional<double> fallback) const {
  const double value = header.number(key(name)).value_or(0);
  if (value == 0 && !fallback) fail(ErrorKind::not_found, "It lacks the key ", in_quotes(key(name)), ".");
  return value != 0 ? value : *fallback;
}

OrderedJson stored_model_config(const StoredSettings& settings, const std::string& family) {
  ConfigReader reader{settings, family};
  if (reader.layers < 1 || reader.layers > kMostLayers) refuse_stored(settings, "block_count");
  if (reader.head_dim > kMostHeadSize) refuse_stored(settings, "attention.key_length");
  if (reader.layers * settings.size("expert_count", 0) > kMostExperts) refuse_stored(settings, "expert_count");
  const bool is_encoder = family == kEmbeddingGemma || is_encoder_family({{"model_type", family}});
  if (settings.header.flag(settings.key("attention.causal")).value_or(!is_encoder) == is_encoder)
    refuse_stored(settings, "attention.causal");

  reader.set(
      {{"architectures", nullptr}, {"model_type", nullptr}, {"vocab_size", reader.rows_of("token_embd.weight")}});
  if (!is_encoder && family != "gpt2") reader.read_decoder();
  if (const auto read = stored_families().at(family).read) (reader.*read)();
  reader.set({{"architectures", OrderedJson::array({stored_families().at(reader.family).model_class})},
              {"model_type", family == kEmbeddingGemma ? "gemma3_text" : reader.family},
              {"tie_word_embeddings", !reader.has("output.weight")}});
  return reader.config;
}

}  // namespace tokengraft
