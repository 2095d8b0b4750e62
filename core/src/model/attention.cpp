#include <optional>

#include "model/key_store.h"
#include "model/sublayer.h"

namespace tokengraft {
namespace {

struct AttentionCache final : MixerCache {
  KeyStore own;
  KeyStore shared;  ///< Only in a layer that projects shared keys.

  [[nodiscard]] std::int64_t bytes() const override { return own.bytes() + shared.bytes(); }
};

class Attention final : public Sublayer {
 public:
  Attention(const AttentionConfig& config, const ModuleReader& reader, std::int64_t layer)
      : config_(config), layer_(layer) {
    const auto& names = reader.config.names;
    const auto q = config.heads * config.head_dim;
    const auto k = config.kv_heads * config.head_dim;
    qkv_ = reader.linear({{names.qkv, q + 2 * k},
                          {names.query, q},
                          {names.key, k},
                          {names.value, k},
                          {names.key_value, 2 * k},
                          {shares_keys() ? names.shared_key_value : "", 2 * k}},
                         reader.config.hidden_size, config.qkv_bias);
    output_ = reader.linear({{names.attention_output, reader.config.hidden_size}}, q, config.output_bias);
    if (!config.head_norms) return;
    query_norm_ = reader.norm(names.query_norm, config.head_dim);
    key_norm_ = reader.norm(names.key_norm, config.head_dim);
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    return run.plan.run(*output_, attend(project(input, run), config_, run.plan.attention, run.plan.ops));
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {qkv_.get(), output_.get()}; }

 private:
  [[nodiscard]] bool shares_keys() const { return config_.shared_keys_from == layer_; }

  [[nodiscard]] at::Tensor placed(const at::Tensor& heads, const std::optional<Norm>& norm, PassPlan& plan) const {
    const auto normed = norm ? (*norm)(heads).values : heads;
    return config_.rope ? plan.rope_table(*config_.rope).apply(normed, plan.ops) : normed;
  }

  [[nodiscard]] AttentionInput project(const LinearInput& input, LayerRun& run) const {
    // Queries, keys, values, then any shared keys and values.
    std::vector<std::int64_t> heads(shares_keys() ? 5 : 3, config_.kv_heads);
    heads[0] = config_.heads;
    const auto parts = run.plan.run(*qkv_, input).unflatten(1, {-1, config_.head_dim}).split_with_sizes(heads, 1);

    auto* cache = run.mixer_cache<AttentionCache>(layer_);
    const auto keys_values = [&](std::size_t first, KeyStore AttentionCache::* store, std::int64_t window) {
      const KeysValues added{placed(parts[first], key_norm_, run.plan), parts[first + 1]};
      return cache != nullptr ? (cache->*store).remember(added, window) : added;
    };
    if (shares_keys()) run.shared = keys_values(3, &AttentionCache::shared, 0);
    return {placed(parts[0], query_norm_, run.plan), keys_values(1, &AttentionCache::own, config_.window),
            config_.shared_keys_from ? run.shared : KeysValues{}};
  }

  AttentionConfig config_;
  std::int64_t layer_;
  std::shared_ptr<const FrozenLinear> qkv_;
  std::shared_ptr<const FrozenLinear> output_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const AttentionConfig& config, const ModuleReader& reader, std::int64_t layer) {
  return std::make_unique<Attention>(config, reader, layer);
}

}  // namespace tokengraft
