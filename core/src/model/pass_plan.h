#pragma once

#include <list>
#include <memory>
#include <utility>

#include "tokengraft/core/hooks.h"
#include "tokengraft/core/kv_cache.h"

#include "ops/attention.h"
#include "ops/rope.h"

namespace tokengraft {

/// Each goes through the hook that `hooks`, which may be null, has for it.
at::Tensor run_hooked(const FrozenLinear& linear, const LinearInput& input, const Hooks* hooks,
                      const PassOptions& pass);
at::Tensor run_hooked(const FrozenTable& table, const at::Tensor& ids, const Hooks* hooks);

/// What the layers of a pass share. A layer that is run again in the backward pass finds it as it was.
class PassPlan {
 public:
  /// `options` name their adapter. The residual stream is `like` in its dtype and device.
  PassPlan(PackedTokens packed, PassOptions options, Ops chosen, const at::Tensor& like, const KvCache* cache);

  [[nodiscard]] const Hooks* hooks() const { return options_.adapter.hooks()->get(); }

  [[nodiscard]] at::Tensor run(const FrozenLinear& linear, const LinearInput& input) const {
    return run_hooked(linear, input, hooks(), options_);
  }

  [[nodiscard]] at::Tensor run(const FrozenExperts& experts, const at::Tensor& input, at::IntArrayRef counts) const;

  const RopeTable& rope_table(const Rope& rope);

  /// On the device.
  [[nodiscard]] const at::Tensor& positions() const { return positions_; }

  const PackedTokens tokens;
  const Ops ops;
  DocumentPlan documents;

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
  KvCache* cache = nullptr;
  KeysValues shared;                        ///< Those of the current group of layers.
  std::map<std::int64_t, KeysValues> lent;  ///< By layer: those that a higher one borrows.

  /// The cache of a layer's mixer, made on first use. Null in a pass without a cache.
  template <class Cache>
  [[nodiscard]] Cache* mixer_cache(std::int64_t layer) const {
    if (cache == nullptr) return nullptr;
    auto& held = cache->layers[layer].mixer;
    if (!held) held = std::make_unique<Cache>();
    return &dynamic_cast<Cache&>(*held);
  }
};

}  // namespace tokengraft
