#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "tokengraft/io/load_model.h"
#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

/// LLoPA settings that are given apart from an adapter. Each takes the place of the adapter's.
struct LlopaChoice {
  std::optional<std::int64_t> lower_k;
  std::optional<SystemPrefill> system_prefill;

  /// Warns where it changes a `lower_k`. A `system_prefill` with no LLoPA to apply to is an error.
  [[nodiscard]] std::optional<LlopaOptions> applied_to(std::optional<LlopaOptions> stored) const;
};

/// A model that is ready to run.
struct OpenModel {
  Checkpoint checkpoint;  ///< The base as `fit_base` left it: take the tokenizer and the end ids from here.
  std::shared_ptr<Decoder> model;
  std::shared_ptr<Adapter> adapter;  ///< Attached to `model`; null if there is none.
};

/// `fit_base`, and the adapter to run on its result. An Engram or LLoPA part that a merge left in the model's folder
/// moves into that adapter, unless it has such a part already.
std::pair<Checkpoint, std::optional<AdapterFiles>> fit_with_own_part(const Checkpoint& base,
                                                                     std::optional<AdapterFiles> adapter);

/// `fit_with_own_part`, `load_model` and `load_adapter` in one. Unless `options` quantise the weights, they are as the
/// adapter's `record` has them.
OpenModel open_model(const Checkpoint& base, const std::optional<AdapterFiles>& adapter = std::nullopt,
                     const LoadOptions& options = {}, const LlopaChoice& llopa = {});

}  // namespace tokengraft
