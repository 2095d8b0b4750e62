#pragma once

#include <any>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

/// Documents laid end to end, with no padding. A token attends within its own document.
struct PackedTokens {
  at::Tensor ids;                     ///< I64 [T], on the CPU. Within LLoPA's pass, slot i has id -1 - i.
  at::Tensor positions;               ///< I64 [T], on the CPU. They may skip or repeat: windows count tokens.
  std::vector<std::int64_t> lengths;  ///< Of the documents: each positive, T in all.
  std::vector<TokenPart> parts;       ///< One for each token, or none. Only LLoPA reads them.

  /// One document, or with a cache the part of one that starts at `first_position`.
  static PackedTokens of(std::span<const std::int64_t> ids, std::int64_t first_position = 0);

  /// Each document's positions start at 0.
  static PackedTokens pack(const std::vector<std::vector<std::int64_t>>& documents);

  /// `count` documents, from that one on.
  [[nodiscard]] PackedTokens document(std::size_t index, std::size_t count = 1) const;

  [[nodiscard]] std::int64_t size() const { return ids.size(0); }
};

/// What one layer's mixer remembers. Each kind of mixer has its own.
class MixerCache {
 public:
  virtual ~MixerCache() = default;

  /// Without spare capacity.
  [[nodiscard]] virtual std::int64_t bytes() const = 0;
};

/// What a decoder remembers of one document. Layers count their own tokens, so upper layers may have seen fewer.
struct KvCache {
  struct Layer {
    std::unique_ptr<MixerCache> mixer;
    std::map<std::string, std::any> states;  ///< Of the layer's additions, by name.
  };

  std::map<std::int64_t, Layer> layers;

  /// Set it before reading a text in parts, for a model whose RoPE depends on the text's length.
  std::int64_t text_length = 0;

  /// Of all the mixers' caches.
  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = 0;
    for (const auto& [index, layer] : layers) total += layer.mixer ? layer.mixer->bytes() : 0;
    return total;
  }
};

/// One for each document of a pass, or none.
using Caches = std::span<KvCache* const>;

class Decoder;
class DecoderLayer;
class EncoderParts;
class LayerInputs;
class Llopa;
struct Hooks;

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

/// Stands in for a norm, which it may call.
using NormHook = std::function<LinearInput(const FrozenNorm& base, const at::Tensor& input)>;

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
  std::map<const FrozenNorm*, NormHook> norms;
  std::map<const FrozenValues*, at::Tensor> values;  ///< Each stands in for `stored`.
};

/// Returns the tensor that a checkpoint holds under `name`, on the model's device, or throws if it has not `shape`.
using WeightReader = std::function<at::Tensor(const std::string& name, const std::vector<std::int64_t>& shape)>;

/// A matrix of a checkpoint, or one of a stack.
struct WeightRequest {
  std::string name;
  std::vector<std::int64_t> shape;  ///< As a WeightReader is given it.
  std::int64_t index = 0;           ///< In a stack.
  bool is_table = false;            ///< Only a few rows are read at a time, and no product takes it.
};

/// Gives it as [outputs, inputs] if its file holds it quantised. Else the WeightReader is asked.
using QuantizedReader = std::function<std::optional<Weight>(const WeightRequest& request)>;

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
  /// Keeps the matrices that `read` returns as they are, unless `weights` quantises the layers'. The CPU then runs the
  /// head in q8; tables and routers stay as they are.
  Decoder(DecoderConfig config, const WeightReader& read, Precision precision, Ops ops = Ops::tuned,
          Quantization weights = Quantization::none, const QuantizedReader& read_quantized = {});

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

  [[nodiscard]] at::Tensor final_norm(const at::Tensor& hidden, const PassOptions& pass = {}) const;

  /// `pass` as it would run now, in a form that can be repeated: it names its adapter, and has a seed for dropout just
  /// if gradients are recorded.
  [[nodiscard]] PassOptions pinned(PassOptions pass) const;

  /// The adapter of a pass that names none; may be null. See `attach`.
  [[nodiscard]] const std::shared_ptr<const Hooks>& default_hooks() const { return default_hooks_; }
  void set_default_hooks(const std::shared_ptr<const Hooks>& hooks);

  /// What such a pass follows: its adapter's, else the model's own, else null.
  [[nodiscard]] std::shared_ptr<const Schedule> schedule(const PassOptions& pass = {}) const;

  /// Whether such a pass calls an adapter's functions, or additions of the model's own.
  [[nodiscard]] bool has_hooks(const PassOptions& pass = {}) const;

  /// The places in `tokens` whose hidden states such a pass computes: all, unless it follows a schedule.
  [[nodiscard]] std::vector<std::int64_t> computed_places(const PackedTokens& tokens,
                                                          const PassOptions& pass = {}) const;

  [[nodiscard]] const FrozenTable& input_table() const { return *table_; }
  /// The second table of a model with per-layer embeddings, else null.
  [[nodiscard]] const FrozenTable* per_layer_table() const;
  /// Those two, and any tables of positions and of token types.
  [[nodiscard]] std::vector<const FrozenTable*> tables() const;
  [[nodiscard]] const FrozenLinear& head() const { return *head_; }
  /// The head's rows as they are stored, where `head()` may run on quantised ones.
  [[nodiscard]] const Projection& head_table() const { return head_table_; }

  /// In the order in which the layer runs them.
  [[nodiscard]] std::vector<const FrozenLinear*> linears(std::int64_t layer) const;

  /// All of them, any head last.
  [[nodiscard]] std::vector<const FrozenLinear*> linears() const;

  /// The experts' layers and their routers, which are not among those.
  [[nodiscard]] std::vector<const FrozenExperts*> experts() const;
  [[nodiscard]] std::vector<const FrozenLinear*> routers() const;

  /// The norms that have a weight.
  [[nodiscard]] const std::vector<const FrozenNorm*>& norms() const { return norms_; }

  /// The other tensors that transformers can train.
  [[nodiscard]] const std::vector<const FrozenValues*>& values() const { return values_; }

  /// The model's own, which every pass applies on entry to the layer, whatever its adapter.
  [[nodiscard]] Additions& additions(std::int64_t layer);

  [[nodiscard]] const DecoderConfig& config() const { return config_; }
  [[nodiscard]] at::ScalarType dtype() const { return precision_.dtype(); }
  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] Quantization quantization() const { return quantization_; }
  [[nodiscard]] Ops ops() const { return ops_; }
  [[nodiscard]] at::Device device() const { return table_->table().weight.device(); }

 private:
  friend void install_llopa(Decoder& model, const std::shared_ptr<const Llopa>& llopa);

  [[nodiscard]] at::Tensor run_range(at::Tensor hidden, const PackedTokens& tokens, LayerRange range, Caches caches,
                                     const PassOptions& pass) const;
  [[nodiscard]] DecoderLayer& layer_at(std::int64_t layer) const;
  [[nodiscard]] std::shared_ptr<const Hooks> hooks_of(const PassOptions& pass) const;

  DecoderConfig config_;
  Precision precision_;
  Ops ops_;
  Quantization quantization_;
  double embedding_scale_;
  std::vector<const FrozenNorm*> norms_;
  std::vector<const FrozenValues*> values_;
  std::shared_ptr<const FrozenTable> table_;
  std::shared_ptr<const FrozenTable> positions_;
  std::shared_ptr<const LayerInputs> layer_inputs_;
  std::shared_ptr<const EncoderParts> encoder_;
  std::vector<std::shared_ptr<DecoderLayer>> layers_;
  std::shared_ptr<const FrozenNorm> final_norm_;
  std::shared_ptr<const FrozenLinear> head_;
  Projection head_table_;
  std::shared_ptr<const Hooks> default_hooks_;
  /// Additions and a schedule, which hold in every pass unless its adapter's stand in for them.
  std::shared_ptr<Hooks> own_hooks_;
};

}  // namespace tokengraft
