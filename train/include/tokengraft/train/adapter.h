#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <torch/nn/module.h>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/engram.h"
#include "tokengraft/core/llopa.h"

namespace tokengraft {

/// A low-rank update of linear layers: y = W x + scale * B A dropout(x).
struct Lora {
  std::int64_t rank = 16;
  std::optional<double> alpha;  ///< Twice the rank if unset.
  double dropout = 0;           ///< Applies in training mode, while gradients are recorded.
  /// As PEFT's list: a module's whole name, or its ending after a dot ("q_proj", "attn.c_proj").
  /// With none, every linear layer but the head. Tables, routers and experts take LoRA only if named; for the experts,
  /// "gate_up_proj", "down_proj", or "experts" for both.
  std::vector<std::string> targets;
  bool rank_stabilized = false;  ///< rsLoRA.
  bool dora = false;             ///< Also trains the length of each output's row of W + scale * B A.
  bool bias = false;             ///< Gives B a bias: PEFT's `lora_bias`.
  /// For modules that are to have others, by names such as `targets` has. The longest name that fits decides.
  std::map<std::string, std::int64_t> ranks;
  std::map<std::string, double> alphas;
  bool keeps_tie = true;  ///< A tied head that is no target shares the table's LoRA. `alphas` may rescale it.

  [[nodiscard]] double alpha_or_default() const { return alpha.value_or(2 * static_cast<double>(rank)); }

  /// alpha / rank, or alpha / sqrt(rank) if rank-stabilised.
  [[nodiscard]] double scale() const;

  /// With the rank and the alpha that `module` has, and no targets, `ranks` or `alphas`.
  [[nodiscard]] Lora for_module(const std::string& module) const;
};

struct AdapterOptions {
  std::vector<std::int64_t> rows;  ///< Distinct ids whose rows train, in every table and in the head.
  bool all_rows = false;           ///< Stands for every id in order: whole tables train.
  /// Gives the head a list of its own, which may be empty. A tied head then no longer follows the table's new rows.
  std::optional<std::vector<std::int64_t>> head_rows;
  std::optional<Lora> lora;
  /// By layer: see `make_engrams`. The adapter shares them. One stands in for a layer's own, and must have its config.
  std::map<std::int64_t, Engram> engrams;
  std::optional<LlopaOptions> llopa;  ///< Its specials train: see `draw_specials`.
  std::uint64_t seed = 0;             ///< Of LoRA's A. B starts at zero, and rows at their stored values.
  /// Norms, linear layers, routers, experts and tables of positions that train whole, and so take no LoRA. Each name is
  /// a run of the parts of a tensor's name: "layers.0", "o_proj", "bias". "norms" stands for every norm.
  std::vector<std::string> modules;
  /// Frozen matrices [V, d] in place of the input table and the head, which PEFT saves beside LoRA on either.
  at::Tensor frozen_table;
  at::Tensor frozen_head;
};

/// The rows that stand in for some of a table's.
struct TrainedRows {
  Projection base;  ///< The frozen table or head, with its names.
  std::vector<std::int64_t> ids;
  at::Tensor values;  ///< [ids.size(), d]: replacements, not differences.

  /// Whether `ids` are all of the table's, in order.
  [[nodiscard]] bool whole() const;
};

enum class LoraKind : std::uint8_t {
  linear,
  router,
  experts,
  table,      ///< A map from the V ids to d numbers, so the table gains the transpose of B A. Here A starts at zero.
  tied_head,  ///< Its `a` and `b` are the input table's very tensors.
};

/// LoRA's two matrices for one matrix of the checkpoint. Their shapes do not depend on `base.transposed`.
/// For a layer of the experts, each has a first axis of the experts, and `base` has only its module.
struct LoraFactors {
  Projection base;
  at::Tensor a;  ///< [rank, in]
  at::Tensor b;  ///< [out, rank]
  double scale = 1;
  LoraKind kind = LoraKind::linear;
  at::Tensor magnitude;  ///< [out] with DoRA, else undefined.
  at::Tensor bias;       ///< [out] with `Lora::bias`, else undefined. It is scaled too.
};

/// A tensor that stands in for one of the model's, under transformers' name and in its shape.
struct TrainedWeight {
  std::string name;  ///< "model.norm.weight"
  at::Tensor values;
};

/// An adapter's rows in each table that has any of its own.
struct RowsByTable {
  std::optional<TrainedRows> table;
  std::optional<TrainedRows> per_layer;
  std::optional<TrainedRows> head;
};

/// Tensors that share an optimiser and a learning rate.
enum class RateGroup : std::uint8_t {
  table_rows,
  head_rows,
  general,  ///< LoRA, specials, norms and biases.
  engram,
  engram_tables,  ///< Their gradients are sparse.
  matrices,       ///< Of whole modules.
};

struct TrainedTensor {
  std::string name;  ///< "lora.model.layers.0.mlp.up_proj.a". Saved runs hold it, so it never changes.
  at::Tensor values;
  RateGroup group = RateGroup::general;
};

class AdapterPart;

/// What trains on a frozen model. `parameters()` are exactly those tensors: in f32 (f64 for a model in f64), on the
/// model's device, in an order that the options fix. The accessors share them, so `copy_` into one loads it.
/// Any optimiser takes them. Engram tables may lie on the host, and our AdamW steps only the rows that were read.
class Adapter : public torch::nn::Module {
 public:
  /// Leaves the model as it is: only a pass that names the adapter goes through it. See `attach`.
  Adapter(std::shared_ptr<Decoder> model, AdapterOptions options);

  [[nodiscard]] const AdapterOptions& options() const { return options_; }
  [[nodiscard]] const std::shared_ptr<Decoder>& model() const { return model_; }

  /// The input table's, if any train. A tied head uses them too, unless `options().head_rows` is set.
  [[nodiscard]] const std::optional<TrainedRows>& table_rows() const { return rows_.table; }

  /// The same ids' rows in `Decoder::per_layer_table`, if the model has one.
  [[nodiscard]] const std::optional<TrainedRows>& per_layer_rows() const { return rows_.per_layer; }

  /// Those that belong to the head alone.
  [[nodiscard]] const std::optional<TrainedRows>& head_rows() const { return rows_.head; }

  /// The experts', the tables' and the routers', and then the others in the order in which the model runs them.
  [[nodiscard]] const std::vector<LoraFactors>& lora() const { return lora_; }

  /// Those of `options().modules`.
  [[nodiscard]] const std::vector<TrainedWeight>& weights() const { return weights_; }

  /// By layer.
  [[nodiscard]] const std::map<std::int64_t, Engram>& engrams() const { return options_.engrams; }

  /// Its own LLoPA, or else its model's; null if there is neither.
  [[nodiscard]] std::shared_ptr<const Llopa> llopa() const { return llopa_of(*model_, {hooks_}); }

  /// `parameters()`, with their names and groups. Throws if an Engram table is read-only.
  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const;

  [[nodiscard]] const std::shared_ptr<const Hooks>& hooks() const { return hooks_; }

  /// Makes it the adapter of every pass that names none. Throws if the model has another.
  void attach();

  /// Undoes that, and does nothing if it is not attached.
  void detach();

 private:
  std::shared_ptr<Decoder> model_;
  AdapterOptions options_;
  std::vector<std::shared_ptr<AdapterPart>> parts_;
  std::shared_ptr<const Hooks> hooks_;
  RowsByTable rows_;
  std::vector<LoraFactors> lora_;
  std::vector<TrainedWeight> weights_;
};

/// From now until `detach`, a pass of `model` that names no adapter goes through this one, whether or not the result is
/// kept. New rows, LoRA, modules and Engram change no logit. Naming nothing, a target that matches no layer, a repeated
/// or absent id, a shape that does not fit and a model that has an adapter already are errors, which leave the model as
/// it was.
std::shared_ptr<Adapter> attach(std::shared_ptr<Decoder> model, AdapterOptions options);

}  // namespace tokengraft
