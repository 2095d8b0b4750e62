#pragma once

#include <list>
#include <memory>
#include <utility>

#include <ATen/ATen.h>

#include "tokengraft/core/decoder.h"

#include "ops/attention.h"
#include "ops/cache_plan.h"
#include "ops/rope.h"

namespace tokengraft {

/// Each goes through the hook that `hooks`, which may be null, has for it.
at::Tensor run_hooked(const FrozenLinear& linear, const LinearInput& input, const Hooks* hooks,
                      const PassOptions& pass);
at::Tensor run_hooked(const FrozenTable& table, const at::Tensor& ids, const Hooks* hooks);
LinearInput run_hooked(const FrozenNorm& norm, const at::Tensor& input, const Hooks* hooks);

/// What the layers of a pass share. A layer that is run again in the backward pass finds it as it was.
class PassPlan {
 public:
  /// `options` name their adapter. The residual stream is `like` in its dtype and device.
  PassPlan(PackedTokens packed, PassOptions options, std::shared_ptr<const Hooks> own, Ops chosen,
           const at::Tensor& like, Caches caches);

  [[nodiscard]] const Hooks* hooks() const { return options_.adapter.hooks()->get(); }

  [[nodiscard]] at::Tensor run(const FrozenLinear& linear, const LinearInput& input) const {
    return run_hooked(linear, input, hooks(), options_);
  }

  [[nodiscard]] LinearInput run(const FrozenNorm& norm, const at::Tensor& input) const {
    return run_hooked(norm, input, hooks());
  }

  [[nodiscard]] at::Tensor run(const FrozenExperts& experts, const at::Tensor& input, at::IntArrayRef counts) const;

  /// The adapter's or the model's, prepared. Undefined for null.
  [[nodiscard]] at::Tensor read(const std::shared_ptr<const FrozenValues>& values) const;

  const RopeTable& rope_table(const Rope& rope);

  /// On the device.
  [[nodiscard]] const at::Tensor& positions() const { return positions_; }

  const PackedTokens tokens;
  const std::shared_ptr<const Hooks> own_hooks;  ///< The model's.
  const Ops ops;
  DocumentPlan documents;
  CachePlan cached_documents;
  std::shared_ptr<const FrozenValues> relative_bias;  ///< For every attention: see AttentionInput.

 private:
  PassOptions options_;
  at::ScalarType dtype_;
  at::Tensor positions_;
  std::vector<RopeTable::Document> texts_;
  std::list<std::pair<Rope, RopeTable>> rope_tables_;
};

/// One run through consecutive layers.
struct LayerRun {
  PassPlan& plan;
  Caches caches;
  std::vector<KeysValues> shared;                        ///< Those of the current group of layers, by part.
  std::map<std::int64_t, std::vector<KeysValues>> lent;  ///< By layer: those that a higher one borrows.

  /// Mixers take a pass in parts: each document that has a cache, or else all of it at once.
  [[nodiscard]] std::size_t part_count() const { return std::max<std::size_t>(caches.size(), 1); }

  [[nodiscard]] std::vector<at::Tensor> parts_of(const at::Tensor& x) const {
    return caches.size() > 1 ? x.split_with_sizes(plan.tokens.lengths) : std::vector{x};
  }

  /// The cache of a layer's mixer for a part, made on first use. Null in a pass without a cache.
  template <class Cache>
  [[nodiscard]] Cache* mixer_cache(std::int64_t layer, std::size_t part) const {
    if (caches.empty()) return nullptr;
    auto& held = caches[part]->layers[layer].mixer;
    if (!held) held = std::make_unique<Cache>();
    return &dynamic_cast<Cache&>(*held);
  }

  /// Joins what `mix(part, its documents)` gives for each part.
  template <class Mix>
  [[nodiscard]] at::Tensor by_part(const Mix& mix) const {
    if (part_count() == 1) return mix(0, plan.documents);
    std::vector<at::Tensor> results;
    for (std::size_t part = 0; part < part_count(); ++part) {
      DocumentPlan document({plan.tokens.lengths[part]}, plan.positions().device());
      results.push_back(mix(part, document));
    }
    return at::cat(results);
  }
};

}  // namespace tokengraft
