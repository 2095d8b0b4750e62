#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

inline constexpr std::int64_t kDefaultStaticDims = 256;

struct StaticOptions {
  std::optional<std::int64_t> dims;     ///< By default kDefaultStaticDims, or all that the model has if that is fewer.
  std::vector<std::string> vocabulary;  ///< Words and phrases to give rows of their own, beside the model's tokens.
  std::optional<AdapterFiles> adapter;
  LoadOptions load;
  std::function<void(double fraction)> on_progress;
};

/// A model2vec model, to `save`. A token's row is the vector that `base` gives it alone, reduced by PCA, and made small
/// if the token is common: it is weighed by a / (a + p), with a = 0.0001 and p from Zipf's law on its id.
Checkpoint static_model(const Checkpoint& base, const StaticOptions& options = {});

}  // namespace tokengraft
