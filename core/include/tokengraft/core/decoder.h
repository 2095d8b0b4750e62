#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <torch/nn/module.h>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/hooks.h"
#include "tokengraft/core/kv_cache.h"

namespace tokengraft {

class DecoderLayer;
class EncoderParts;
class LayerInputs;
struct Norm;

/// Returns the tensor that a checkpoint holds under `name`, on the model's device, or throws if it has not `shape`.
using WeightReader = std::function<at::Tensor(const std::string& name, const std::vector<std::int64_t>& shape)>;

/// Layers [begin, end).
struct LayerRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The one stack of layers, which is an encoder if its config says so. Its weights are frozen, and every step is
/// differentiable in its input and in any adapter. `forward` is `embed`, `run_layers` and `final_norm`; `logits` is
/// apart so that it can run on few rows at a time. A parameter has its checkpoint's name, with slashes for dots.
class Decoder : public torch::nn::Module {
 public:
  /// Computes in `dtype`; kChar is f32, with the frozen matrices' products in int8. Keeps the matrices that `read`
  /// returns as they are, unless `weights` quantises the layers'. The CPU then runs the head in q8; tables and routers
  /// stay as they are.
  Decoder(DecoderConfig config, const WeightReader& read, at::ScalarType dtype, Ops ops = Ops::tuned,
          Quantization weights = Quantization::none);

  /// The last hidden states, [T, d]. Under a NoGradGuard there is no dropout.
  [[nodiscard]] at::Tensor forward(const PackedTokens& tokens, const PassOptions& pass = {}) const {
    return forward(tokens, nullptr, pass);
  }

  /// With a cache, `tokens` continue its one document, and no gradient is recorded.
  [[nodiscard]] at::Tensor forward(const PackedTokens& tokens, KvCache* cache, const PassOptions& pass = {}) const;

  /// Continues many documents in one pass, each from a cache of its own. A schedule is for prompts, and plays no part.
  [[nodiscard]] at::Tensor forward_each(const PackedTokens& tokens, Caches caches, const PassOptions& pass = {}) const;

  /// [n, d] last hidden states to [n, V], scale and soft cap included. Give it the adapter that `forward` had.
  /// On a GPU its rows may have gaps between them.
  [[nodiscard]] at::Tensor logits(const at::Tensor& hidden, const PassOptions& pass = {}) const;

  /// The residual stream before the first layer. Refuses ids past the table and positions past the context.
  [[nodiscard]] at::Tensor embed(const PackedTokens& tokens, const PassOptions& pass = {}) const;

  /// Takes the residual stream of `tokens` through some layers. Other layers may have been given other tokens.
  [[nodiscard]] at::Tensor run_layers(at::Tensor hidden, const PackedTokens& tokens, LayerRange range,
                                      KvCache* cache = nullptr, const PassOptions& pass = {}) const;

  [[nodiscard]] at::Tensor final_norm(const at::Tensor& hidden) const;

  /// `pass` as it would run now, in a form that can be repeated: it names its adapter, and has a seed for dropout just
  /// if gradients are recorded.
  [[nodiscard]] PassOptions pinned(PassOptions pass) const;

  /// The adapter of a pass that names none; may be null. See `attach`.
  [[nodiscard]] const std::shared_ptr<const Hooks>& default_hooks() const { return default_hooks_; }
  void set_default_hooks(const std::shared_ptr<const Hooks>& hooks);

  /// What such a pass follows: its adapter's, else the model's own, else null.
  [[nodiscard]] std::shared_ptr<const Schedule> schedule(const PassOptions& pass = {}) const;
  void set_own_schedule(std::shared_ptr<const Schedule> schedule) { schedule_ = std::move(schedule); }

  /// The places in `tokens` whose hidden states such a pass computes: all, unless it follows a schedule.
  [[nodiscard]] std::vector<std::int64_t> computed_places(const PackedTokens& tokens,
                                                          const PassOptions& pass = {}) const;

  [[nodiscard]] const FrozenTable& input_table() const { return *table_; }
  /// The second table of a model with per-layer embeddings, else null.
  [[nodiscard]] const FrozenTable* per_layer_table() const;
  [[nodiscard]] const FrozenLinear& head() const { return *head_; }
  /// The head's rows as they are stored, where `head()` may run on quantised ones.
  [[nodiscard]] const Projection& head_table() const { return head_table_; }

  /// In the order in which the layer runs them.
  [[nodiscard]] std::vector<const FrozenLinear*> linears(std::int64_t layer) const;

  /// All of them, any head last.
  [[nodiscard]] std::vector<const FrozenLinear*> linears() const;

  /// The experts' layers, which are not among those.
  [[nodiscard]] std::vector<const FrozenExperts*> experts() const;

  /// The model's own, which every pass applies on entry to the layer, whatever its adapter.
  [[nodiscard]] Additions& additions(std::int64_t layer);

  [[nodiscard]] const DecoderConfig& config() const { return config_; }
  [[nodiscard]] at::ScalarType dtype() const { return dtype_; }
  /// As it was given, so it may be kChar.
  [[nodiscard]] at::ScalarType product_dtype() const { return product_dtype_; }
  [[nodiscard]] Quantization quantization() const { return quantization_; }
  [[nodiscard]] Ops ops() const { return ops_; }
  [[nodiscard]] at::Device device() const { return table_->table().weight.device(); }

 private:
  [[nodiscard]] at::Tensor run_range(at::Tensor hidden, const PackedTokens& tokens, LayerRange range, Caches caches,
                                     const PassOptions& pass) const;
  [[nodiscard]] DecoderLayer& layer_at(std::int64_t layer) const;
  [[nodiscard]] std::shared_ptr<const Hooks> hooks_of(const PassOptions& pass) const;

  DecoderConfig config_;
  at::ScalarType dtype_;
  at::ScalarType product_dtype_;
  Ops ops_;
  Quantization quantization_;
  double embedding_scale_;
  std::shared_ptr<const FrozenTable> table_;
  std::shared_ptr<const FrozenTable> positions_;
  std::shared_ptr<const LayerInputs> layer_inputs_;
  std::shared_ptr<const EncoderParts> encoder_;
  std::vector<std::shared_ptr<DecoderLayer>> layers_;
  std::shared_ptr<const Norm> final_norm_;
  std::shared_ptr<const FrozenLinear> head_;
  Projection head_table_;
  std::shared_ptr<const Hooks> default_hooks_;
  std::shared_ptr<const Schedule> schedule_;
};

}  // namespace tokengraft
