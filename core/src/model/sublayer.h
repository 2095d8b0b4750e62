#pragma once

#include <memory>
#include <vector>

#include "model/module_reader.h"
#include "model/pass_plan.h"

namespace tokengraft {

/// A mixer or a feed-forward. A mixer owns its kind of cache, and lets no token see another document.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  /// [T, d] to [T, d], without the residual.
  [[nodiscard]] virtual at::Tensor forward(const LinearInput& input, LayerRun& run) const = 0;

  /// In the order in which it runs them.
  [[nodiscard]] virtual std::vector<const FrozenLinear*> linears() const = 0;
  [[nodiscard]] virtual std::vector<const FrozenExperts*> experts() const { return {}; }
  [[nodiscard]] virtual const FrozenLinear* router() const { return nullptr; }
};

/// One for each kind that a LayerConfig can name, in a file of that name.
std::unique_ptr<Sublayer> make_sublayer(const AttentionConfig& config, const ModuleReader& reader, std::int64_t layer);
std::unique_ptr<Sublayer> make_sublayer(const ConvolutionConfig& config, const ModuleReader& reader,
                                        std::int64_t layer);
std::unique_ptr<Sublayer> make_sublayer(const DeltaNetConfig& config, const ModuleReader& reader, std::int64_t layer);
std::unique_ptr<Sublayer> make_sublayer(const ExpertsConfig& config, const ModuleReader& reader, std::int64_t layer);
std::unique_ptr<Sublayer> make_sublayer(const MlpConfig& config, const ModuleReader& reader, std::int64_t layer);

}  // namespace tokengraft
