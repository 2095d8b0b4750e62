#include "formats/gguf/settings.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/rope.h"
#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

struct SettingsWriter {
  GgufFile& file;
  const GgufArchitecture& to;
  const DecoderConfig& model;

  [[nodiscard]] std::string key(const std::string& name) const { return to.name + '.' + name; }
  void size(const std::string& name, std::int64_t value) const { file.set_size(key(name), value); }
  void number(const std::string& name, double value) const { file.set(key(name), static_cast<float>(value)); }

  /// One number if all layers have the same.
  void by_layer(const char* name, const std::function<std::int64_t(const LayerConfig&)>& value_of) const {
    std::vector<std::int32_t> values;
    for (const auto& layer : model.layers) values.push_back(static_cast<std::int32_t>(value_of(layer)));
    if (std::ranges::count(values, values.front()) == std::ssize(values)) return size(name, values.front());
    file.set(key(name), values);
  }

  /// Without a window or a dynamic scaling, llama.cpp is exact until a text outgrows it.
  [[nodiscard]] std::int64_t exact_context() const {
    const auto& sliding = attention_of(model, /*sliding=*/true);
    auto context = model.context;
    const char* cause = nullptr;
    if (sliding.rope && sliding.rope->scaling == RopeScaling::dynamic)
      std::tie(context, cause) = std::pair(sliding.rope->original_context, "dynamic RoPE");
    if (!to.windows && sliding.window > 0 && sliding.window < context)
      std::tie(context, cause) = std::pair(sliding.window, "sliding window");
    if (cause != nullptr)
      warn(concat("llama.cpp ignores this model's ", cause, ", so the file gives a context of ", context, " tokens."));
    return context;
  }

  void set_shape() const {
    const auto& full = attention_of(model);
    size("vocab_size", model.vocab_size);
    size("context_length", exact_context());
    size("embedding_length", model.hidden_size);
    size("block_count", model.layer_count());
    by_layer("feed_forward_length", [](const LayerConfig& layer) {
      return std::visit([](const auto& kind) { return kind.intermediate_size; }, layer.feed_forward);
    });
    size("attention.head_count", full.heads);
    by_layer("attention.head_count_kv", [&](const LayerConfig& layer) {
      return layer.if_attention() != nullptr ? layer.attention().kv_heads : to.is("lfm2") ? 0 : full.kv_heads;
    });
    size("attention.key_length", full.head_dim);
    size("attention.value_length", full.head_dim);
    const bool centres = model.norm == NormKind::layer || model.norm == NormKind::layer_unbiased;
    number(centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", model.norm_epsilon);
    if (model.logit_cap > 0 || to.is("gemma4")) number("final_logit_softcapping", model.logit_cap);
    if (full.score_cap > 0) number("attn_logit_softcapping", full.score_cap);
    if (full.query_growth > 0) number("attention.temperature_scale", full.query_growth);
    if (to.is("gptneox")) file.set(key("use_parallel_residual"), model.layers.front().parallel);
    if (!to.is("granite")) return;
    number("attention.scale", full.scale);
    number("embedding_scale", model.embedding_scale);
    number("residual_scale", model.residual_scale);
    number("logit_scale", 1 / model.logit_scale);
    file.set(key("rope.scaling.finetuned"), full.rope.has_value());  // Its switch for RoPE.
  }

  void set_rope(const Rope& rope) const {
    size("rope.dimension_count", rope.dims);
    number("rope.freq_base", rope.theta);
    if (rope.original_context > 0) size("rope.scaling.original_context_length", rope.original_context);
    const bool yarn = rope.scaling == RopeScaling::yarn;
    const bool by_divisors =
        to.rope_divisors && (to.is("gemma4") || yarn || rope.scaling == RopeScaling::llama3 || rope.still_waves > 0);
    double own_magnitude = 1;  // What llama.cpp applies unasked.
    if (by_divisors) {
      constexpr double kStill = 1e30;
      file.add("rope_freqs.weight",
               LazyTensor((rope_frequencies({rope.dims, rope.theta}) / rope_frequencies(rope)).clamp_max(kStill)));
    } else if (rope.scaling == RopeScaling::longrope) {
      file.set<std::string>(key("rope.scaling.type"), "longrope");
      file.add("rope_factors_long.weight", LazyTensor(at::tensor(rope.long_factors).to(at::kFloat)));
      file.add("rope_factors_short.weight", LazyTensor(at::tensor(rope.short_factors).to(at::kFloat)));
      warn(concat(
          "llama.cpp chooses LongRoPE's factors by its context size, and not by the text's length. Run texts of up to ",
          rope.original_context, " tokens with a context no larger."));
    } else if (yarn || (rope.scaling == RopeScaling::linear && rope.factor != 1)) {
      file.set<std::string>(key("rope.scaling.type"), yarn ? "yarn" : "linear");
      number("rope.scaling.factor", rope.factor);
      if (yarn && rope.factor > 1) own_magnitude = 1 + 0.1 * std::log(rope.factor);
      if (!rope.whole_bounds)
        warn(
            "llama.cpp rounds the bounds of YaRN's blend whatever truncate says, so a few slow waves differ a little.");
    }
    if (rope.magnitude != own_magnitude) number("rope.scaling.attn_factor", rope.magnitude / own_magnitude);
  }

  void set_windows() const {
    const auto& sliding = attention_of(model, /*sliding=*/true);
    // An encoder's is the reach to both sides together.
    const auto window = model.encoder ? std::max<std::int64_t>(2 * (sliding.window - 1), 1) : sliding.window;
    size("attention.sliding_window", sliding.window > 0 ? window : model.context);
    number("rope.freq_base_swa", sliding.rope.value_or(Rope()).theta);
    if (!to.is("gemma4")) return size("attention.sliding_window_pattern", full_attention_period(model));
    std::vector<bool> pattern;
    for (const auto& layer : model.layers) pattern.push_back(is_short_sighted(layer));
    file.set(key("attention.sliding_window_pattern"), pattern);
    for (const char* name : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
      size(name, sliding.head_dim);
    size("attention.shared_kv_layers", std::ranges::count_if(model.layers, [](const auto& layer) {
           return layer.attention().borrows_keys_from.has_value();
         }));
    size("embedding_length_per_layer_input", model.layer_input_size);
  }

  /// That of the first layer that has the kind, which all the others share.
  template <class Kind, class Place>
  [[nodiscard]] Kind first(Place LayerConfig::* place) const {
    const auto found = std::ranges::find_if(
        model.layers, [&](const auto& layer) { return std::holds_alternative<Kind>(layer.*place); });
    return found == model.layers.end() ? Kind() : std::get<Kind>((*found).*place);
  }

  void set_other_kinds() const {
    if (model.encoder) file.set(key("attention.causal"), false);
    // For BERT, llama.cpp asks for a count even where there is no table.
    if (model.encoder && (to.is("bert") || model.encoder->token_types > 0))
      file.set_size("tokenizer.ggml.token_type_count", std::max<std::int64_t>(model.encoder->token_types, 1));
    if (const auto experts = first<ExpertsConfig>(&LayerConfig::feed_forward); experts.experts > 0) {
      size("expert_count", experts.experts);
      size("expert_used_count", experts.chosen);
      size("expert_feed_forward_length", experts.intermediate_size);
    }
    if (to.is("lfm2"))
      size("shortconv.l_cache", std::max<std::int64_t>(first<ConvolutionConfig>(&LayerConfig::mixer).taps, 2));
    if (!to.is("qwen35")) return;
    const auto net = first<DeltaNetConfig>(&LayerConfig::mixer);
    size("ssm.conv_kernel", net.taps);
    size("ssm.inner_size", net.value_heads * net.value_dim);
    size("ssm.state_size", net.key_dim);
    size("ssm.time_step_rank", net.value_heads);
    size("ssm.group_count", net.key_heads);
    size("full_attention_interval", full_attention_period(model));
    // The waves go to time, height and width by turns.
    const auto waves = static_cast<std::int32_t>(attention_of(model).rope.value_or(Rope()).dims / 2);
    file.set(key("rope.dimension_sections"), std::vector<std::int32_t>{(waves + 2) / 3, (waves + 1) / 3, waves / 3, 0});
  }
};

}  // namespace

void set_settings(GgufFile& file, const GgufArchitecture& architecture, const DecoderConfig& model) {
  const SettingsWriter writer{file, architecture, model};
  writer.set_shape();
  if (const auto& rope = attention_of(model).rope) writer.set_rope(*rope);
  if (architecture.windows) writer.set_windows();
  writer.set_other_kinds();
}

}  // namespace tokengraft
