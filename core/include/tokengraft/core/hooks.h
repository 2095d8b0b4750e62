#pragma once

#include <any>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/core/packed_tokens.h"

namespace tokengraft {

class Decoder;
struct Hooks;
struct KvCache;

/// For `PassOptions::adapter`: the model alone.
inline constexpr struct NoAdapter {
} none;

/// The adapter that a pass goes through. By default, the one that is attached to the model.
class AdapterChoice {
 public:
  AdapterChoice() = default;
  AdapterChoice(NoAdapter) : hooks_(std::in_place) {}

  /// An Adapter, or Hooks of your own.
  template <class Source>
  AdapterChoice(const std::shared_ptr<Source>& source) {
    if constexpr (std::derived_from<Source, Hooks>) {
      hooks_ = source;
    } else {
      hooks_ = source ? source->hooks() : nullptr;
    }
  }

  /// Null for no adapter; nothing for the default.
  [[nodiscard]] const std::optional<std::shared_ptr<const Hooks>>& hooks() const { return hooks_; }

 private:
  std::optional<std::shared_ptr<const Hooks>> hooks_;
};

struct PassOptions {
  AdapterChoice adapter;

  /// Keeps only each layer's input, and runs the layer again in `backward()`, through the same adapter.
  /// `torch::autograd::grad` then misses the layers' parameters.
  bool checkpoint_activations = false;

  /// Fixes dropout's masks: give each batch its own. If unset, they follow LibTorch's default generator.
  std::optional<std::uint64_t> dropout_seed;
};

/// Stands in for a linear layer, which it may call.
struct LinearHook {
  std::function<at::Tensor(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass)> forward;
  /// All that it trains. A loss takes the head a few positions at a time, and gives gradients to these alone.
  std::vector<at::Tensor> parameters;
};

/// Stands in for a layer of the experts, which it may call.
using ExpertsHook =
    std::function<at::Tensor(const FrozenExperts& base, const at::Tensor& input, at::IntArrayRef counts)>;

/// Stands in for a table, which it may call.
using TableHook = std::function<at::Tensor(const FrozenTable& base, const at::Tensor& ids)>;

/// Returns what to add to `hidden` [T, d] on entry to a layer. `state` is null in a pass without a cache; with one it
/// starts empty, and is the function's own to keep from call to call.
using ResidualAddition =
    std::function<at::Tensor(const at::Tensor& hidden, const PackedTokens& tokens, std::any* state)>;

/// They apply one after another, in the order of their names.
using Additions = std::map<std::string, ResidualAddition>;

/// Says which tokens enter which layers, where not all enter all. It reads their `parts`.
class Schedule {
 public:
  virtual ~Schedule() = default;

  /// The residual stream after the last layer, [T, d], which is zero for the tokens that it does not compute.
  [[nodiscard]] virtual at::Tensor run(const Decoder& model, const PackedTokens& tokens, KvCache* cache,
                                       const PassOptions& pass) const = 0;

  [[nodiscard]] virtual bool computes(TokenPart part) const = 0;
};

/// What an adapter changes in a pass. It lives outside the model, so one model can run with any, or with none.
struct Hooks {
  const Decoder* model = nullptr;  ///< Whose layers the keys below are. Another model refuses them.
  std::map<const FrozenLinear*, LinearHook> linears;
  std::map<const FrozenExperts*, ExpertsHook> experts;
  std::map<const FrozenTable*, TableHook> tables;
  std::map<std::int64_t, Additions> additions;  ///< By layer. One stands in for the model's own of that name.
  std::shared_ptr<const Schedule> schedule;     ///< Stands in for the model's own.
};

}  // namespace tokengraft
