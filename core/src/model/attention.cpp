#include <algorithm>

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include "model/cache_cuts.h"
#include "model/key_store.h"
#include "model/sublayer.h"

namespace tokengraft {
namespace {

struct AttentionCache final : ForkingCache {
  KeyStore own;
  KeyStore shared;          ///< Only in a layer that projects shared keys.
  bool may_borrow = false;  ///< Whether its layer can take `own` in two parts without joining them at each step.

  [[nodiscard]] std::int64_t bytes() const override { return own.bytes() + shared.bytes(); }

  [[nodiscard]] std::unique_ptr<MixerCache> fork(ForkedKeys keys) const override {
    auto made = std::make_unique<AttentionCache>();
    made->own = keys == ForkedKeys::borrowed && may_borrow ? own.borrower() : own.copy();
    made->shared = shared.copy();
    return made;
  }
};

/// A thread takes at least this many texts' caches.
constexpr std::int64_t kCachesOfThread = 16;

/// With hundreds of texts, the small copies into their caches add up, so they are one call, or else the CPU's
/// threads share them.
template <class Work>
void for_each_text(std::int64_t count, bool shares_calls, const Work& work) {
  if (shares_calls || count <= kCachesOfThread) {
    SlotCopies copies;
    for (std::int64_t i = 0; i < count; ++i) work(i, shares_calls ? &copies : nullptr);
    if (!copies.to.empty()) at::_foreach_copy_(copies.to, copies.from);
    return;
  }
  const at::ThreadLocalState modes;
  at::parallel_for(0, count, kCachesOfThread, [&](std::int64_t begin, std::int64_t end) {
    const at::ThreadLocalStateGuard guard(modes);
    for (auto i = begin; i < end; ++i) work(i, nullptr);
  });
}

class Attention final : public Sublayer {
 public:
  Attention(const AttentionConfig& config, const ModuleReader& reader, std::int64_t layer)
      : config_(config), layer_(layer), by_head_(reader.config.names.qkv_by_head) {
    const auto& names = reader.config.names;
    const auto q = config.heads * config.head_dim;
    const auto k = config.kv_heads * config.head_dim;
    const bool has_keys = !config.borrows_keys_from;
    qkv_ = reader.linear({{names.qkv, q + 2 * k},
                          {names.query, config.gated ? 2 * q : q},
                          {has_keys ? names.key : "", k},
                          {has_keys && !config.values_are_keys ? names.value : "", k},
                          {names.key_value, 2 * k},
                          {shares_keys() ? names.shared_key_value : "", 2 * k}},
                         reader.config.hidden_size, config.qkv_bias);
    output_ = reader.linear({{names.attention_output, reader.config.hidden_size}}, q, config.output_bias);
    if (config.norms != QueryKeyNorms::none) {
      const bool whole = config.norms == QueryKeyNorms::whole;
      query_norm_ = reader.norm(names.query_norm, whole ? q : config.head_dim);
      if (has_keys) key_norm_ = reader.norm(names.key_norm, whole ? k : config.head_dim);
    }
    if (config.value_norm) value_norm_ = reader.norm("", config.head_dim, NormKind::rms);
    if (config.sinks) sinks_ = reader.values("self_attn.sinks", {config.heads});
    lends_keys_ = std::ranges::any_of(reader.config.layers, [&](const LayerConfig& other) {
      return other.if_attention() != nullptr && other.attention().borrows_keys_from == layer;
    });
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    at::Tensor gate;
    const auto parts = project(input, run, gate);
    auto mixed = parts.size() == 1 ? attend(parts.front(), config_, run.plan.documents, run.plan.ops)
                                   : attend_each(parts, config_, run.plan.cached_documents, run.plan.ops);
    if (gate.defined()) mixed = mixed * gate.sigmoid().flatten(1);
    return run.plan.run(*output_, mixed);
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {qkv_.get(), output_.get()}; }

 private:
  [[nodiscard]] bool shares_keys() const { return config_.shared_keys_from == layer_; }

  [[nodiscard]] at::Tensor placed(const at::Tensor& heads, const std::shared_ptr<const FrozenNorm>& norm,
                                  PassPlan& plan) const {
    const auto normed = !norm ? heads
                        : config_.norms == QueryKeyNorms::whole
                            ? plan.run(*norm, heads.flatten(1)).values.view_as(heads)
                            : plan.run(*norm, heads).values;
    return config_.rope ? plan.rope_table(*config_.rope).apply(normed, plan.ops) : normed;
  }

  /// Each [T, heads, head_dim]: queries, then any keys, values, shared keys and shared values.
  [[nodiscard]] std::vector<at::Tensor> split(const at::Tensor& projected) const {
    if (by_head_) return projected.unflatten(1, {config_.heads, 3, -1}).unbind(2);
    const auto heads = projected.unflatten(1, {-1, config_.head_dim});
    const auto of_queries = config_.gated ? 2 * config_.heads : config_.heads;
    std::vector<std::int64_t> sizes(1 + (heads.size(1) - of_queries) / config_.kv_heads, config_.kv_heads);
    sizes[0] = of_queries;
    return heads.split_with_sizes(sizes, 1);
  }

  [[nodiscard]] at::Tensor queries_of(const at::Tensor& heads, PassPlan& plan) const {
    auto queries = placed(heads, query_norm_, plan);
    if (config_.query_growth == 0) return queries;
    const auto rounds = plan.positions().to(at::kFloat).div(config_.rope->original_context).floor();
    return queries * (1 + config_.query_growth * rounds.log1p()).to(queries.dtype()).view({-1, 1, 1});
  }

  [[nodiscard]] std::vector<AttentionInput> project(const LinearInput& input, LayerRun& run, at::Tensor& gate) const {
    auto parts = split(run.plan.run(*qkv_, input));
    if (config_.gated) {
      const auto halves = parts[0].unflatten(1, {-1, 2}).unbind(2);
      parts[0] = halves[0];
      gate = halves[1];
    }
    const auto keys_values = [&](std::size_t first, KeyStore AttentionCache::* store, std::int64_t window) {
      const auto& raw = parts[config_.values_are_keys ? first : first + 1];
      const auto keys = run.parts_of(placed(parts[first], key_norm_, run.plan));
      const auto values = run.parts_of(value_norm_ ? value_norm_->forward(raw).values : raw);
      std::vector<KeysValues> seen(keys.size());
      for_each_text(std::ssize(keys), keys.size() > 1 && shares_calls(raw, run.plan.ops),
                    [&](std::int64_t i, SlotCopies* later) {
                      auto* cache = run.mixer_cache<AttentionCache>(layer_, i);
                      seen[i] = cache != nullptr ? (cache->*store).remember({keys[i], values[i]}, window, later)
                                                 : KeysValues{keys[i], values[i]};
                    });
      return seen;
    };
    if (shares_keys()) run.shared = keys_values(3, &AttentionCache::shared, 0);
    const auto own = config_.borrows_keys_from ? run.lent.at(*config_.borrows_keys_from)
                                               : keys_values(1, &AttentionCache::own, config_.window);
    if (lends_keys_) run.lent[layer_] = own;
    const auto sinks = run.plan.read(sinks_);
    const auto relative_bias = run.plan.read(run.plan.relative_bias);
    std::vector<AttentionInput> inputs;
    for (const auto& queries : run.parts_of(queries_of(parts[0], run.plan)))
      inputs.push_back({queries, own[inputs.size()],
                        config_.shared_keys_from ? run.shared[inputs.size()] : KeysValues{}, sinks, relative_bias});
    if (config_.borrows_keys_from || config_.shared_keys_from || lends_keys_) return inputs;
    for (std::size_t i = 0; i < run.caches.size(); ++i)
      add_borrowed(inputs[i], *run.mixer_cache<AttentionCache>(layer_, i));
    return inputs;
  }

  /// Texts that begin alike then read one copy of those keys, which stays in the CPU's cache.
  static void add_borrowed(AttentionInput& input, AttentionCache& cache) {
    cache.may_borrow = input.queries.is_cpu();
    const auto& earlier = cache.own.borrowed();
    if (!earlier.keys.defined()) return;
    if (input.queries.size(0) == 1) {
      input.shared = earlier;
    } else {
      input.own = {at::cat({earlier.keys, input.own.keys}), at::cat({earlier.values, input.own.values})};
    }
  }

  AttentionConfig config_;
  std::int64_t layer_;
  bool by_head_;
  bool lends_keys_ = false;
  std::shared_ptr<const FrozenLinear> qkv_;
  std::shared_ptr<const FrozenLinear> output_;
  std::shared_ptr<const FrozenNorm> query_norm_;
  std::shared_ptr<const FrozenNorm> key_norm_;
  std::shared_ptr<const FrozenNorm> value_norm_;
  std::shared_ptr<const FrozenValues> sinks_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const AttentionConfig& config, const ModuleReader& reader, std::int64_t layer) {
  return std::make_unique<Attention>(config, reader, layer);
}

bool can_be_cut(const KvCache& cache) {
  return std::ranges::all_of(cache.layers, [](const auto& entry) {
    const auto& [mixer, states] = entry.second;
    const auto* keys = dynamic_cast<const AttentionCache*>(mixer.get());
    return states.empty() && keys != nullptr && keys->own.holds_all();
  });
}

void cut_cache(KvCache& cache, std::int64_t tokens) {
  for (auto& [index, layer] : cache.layers) {
    auto& keys = dynamic_cast<AttentionCache&>(*layer.mixer);
    keys.own.cut(tokens);
    keys.shared.cut(tokens);
  }
}

KvCache cut_copy(const KvCache& cache, std::int64_t tokens) {
  KvCache copy;
  for (const auto& [index, layer] : cache.layers) {
    const auto& keys = dynamic_cast<const AttentionCache&>(*layer.mixer);
    auto own = std::make_unique<AttentionCache>();
    own->own = keys.own.cut_copy(tokens, keys.may_borrow);
    own->shared = keys.shared.cut_copy(tokens, /*may_borrow=*/false);
    copy.layers[index].mixer = std::move(own);
  }
  return copy;
}

}  // namespace tokengraft
