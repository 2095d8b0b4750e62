#include "tokengraft/core/decoder.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

#include "decoder/block.h"
#include "decoder/module_reader.h"

namespace tokengraft {
namespace {

void require_consistent(const PackedTokens& tokens) {
  const auto is_list = [](const at::Tensor& list) {
    return list.defined() && list.dim() == 1 && list.scalar_type() == at::kLong && list.is_cpu();
  };
  if (!is_list(tokens.ids) || !is_list(tokens.positions) || tokens.positions.size(0) != tokens.size()) {
    fail(ErrorKind::usage, "Ids and positions must be I64 vectors of one length, on the CPU.");
  }
  if (tokens.size() == 0) fail(ErrorKind::usage, "There are no tokens to run the model on.");
  if (std::reduce(tokens.lengths.begin(), tokens.lengths.end()) != tokens.size() ||
      std::ranges::min(tokens.lengths) < 1) {
    fail(ErrorKind::usage, "The documents' lengths must be positive and add up to the ", tokens.size(), " tokens.");
  }
}

/// The first entry of `list` that is not in [0, end).
std::optional<std::int64_t> first_outside(const at::Tensor& list, std::int64_t end) {
  const auto entries = list.accessor<std::int64_t, 1>();
  for (std::int64_t i = 0; i < entries.size(0); ++i) {
    if (entries[i] < 0 || entries[i] >= end) return entries[i];
  }
  return std::nullopt;
}

}  // namespace

Decoder::Decoder(DecoderConfig config, const WeightReader& read, at::ScalarType dtype)
    : config_(std::move(config)), dtype_(dtype) {
  const auto& names = config_.names;
  const ModuleReader top{config_, read, dtype, ""};
  const auto table = top.table(names.table, config_.vocab_size, config_.width);
  table_ = register_module("table", std::make_shared<FrozenTable>(table, dtype));
  if (config_.position == PositionKind::learned) {
    positions_ = register_module(
        "positions", std::make_shared<FrozenTable>(top.table(names.positions, config_.context, config_.width), dtype));
  }
  for (std::int64_t i = 0; i < config_.layer_count(); ++i) {
    const ModuleReader layer{config_, read, dtype, concat(names.layers, '.', i, '.')};
    blocks_.push_back(register_module(concat("block", i), std::make_shared<DecoderBlock>(layer, i)));
  }
  final_norm_ = top.norm(names.final_norm, config_.width, *this, "final_norm");

  Projection head = table;
  head.module = names.head;
  if (!config_.tied_head) {
    head.tensor = names.head + ".weight";
    head.weight = read(head.tensor, {config_.vocab_size, config_.width});
  }
  head_ = std::make_shared<FrozenLinear>(std::vector{head});
  if (!config_.tied_head) register_module("head", head_);  // Or `parameters` would list the table twice.
}

at::Tensor Decoder::embed(const PackedTokens& tokens) const {
  require_consistent(tokens);
  if (const auto id = first_outside(tokens.ids, config_.vocab_size)) {
    fail(ErrorKind::usage, "Id ", *id, " is out of range: the model has ids from 0 to ", config_.vocab_size - 1, ".");
  }
  if (const auto position = first_outside(tokens.positions, config_.context)) {
    fail(ErrorKind::limit, "The input has ", tokens.size(), " tokens and reaches position ", *position,
         ", but the model's context holds ", config_.context, ". Shorten it; 'eval' takes longer text in windows.");
  }
  auto hidden = table_->forward(tokens.ids.to(device()));
  // The scale is rounded to the dtype first, as it was in training.
  if (config_.embedding_scale != 1) hidden = hidden * at::scalar_tensor(config_.embedding_scale, dtype_);
  return positions_ ? hidden + positions_->forward(tokens.positions.to(device())) : hidden;
}

at::Tensor Decoder::run_layers(at::Tensor hidden, const PackedTokens& tokens, LayerRange range, KvCache* cache) const {
  require_consistent(tokens);
  if (range.begin < 0 || range.begin > range.end || range.end > config_.layer_count()) {
    fail(ErrorKind::usage, "Layers ", range.begin, " to ", range.end, " are not a range of the model's ",
         config_.layer_count(), ".");
  }
  if (!can_start_at(range.begin)) {
    fail(ErrorKind::unsupported, "Layer ", range.begin, " reads the keys of layer ",
         *config_.layers[range.begin].shared_keys_from,
         ", so the layers cannot be split there. Split them at the latter.");
  }
  if (hidden.sizes() != at::IntArrayRef{tokens.size(), config_.width} || hidden.scalar_type() != dtype_) {
    fail(ErrorKind::mismatch, "The hidden state must be ", dtype_, " [", tokens.size(), ", ", config_.width, "], not ",
         hidden.scalar_type(), " ", hidden.sizes(), ".");
  }
  if (cache != nullptr && tokens.lengths.size() != 1) fail(ErrorKind::usage, "A cache holds one document only.");

  const at::AutoGradMode grad_mode(cache == nullptr && at::GradMode::is_enabled());
  Pass pass{config_, tokens, cache, {}};
  std::vector<std::pair<Rope, Rotation>> rotations;
  for (auto i = range.begin; i < range.end; ++i) {
    check_interrupt();
    const auto& rope = config_.layers[i].rope;
    auto rotation = std::ranges::find(rotations, rope, &std::pair<Rope, Rotation>::first);
    if (rotation == rotations.end()) {
      rotation = rotations.emplace(rotation, rope, Rotation(config_, rope, tokens.positions, hidden.options()));
    }
    hidden = blocks_[i]->forward(std::move(hidden), rotation->second, pass);
  }
  return hidden;
}

at::Tensor Decoder::forward(const PackedTokens& tokens, KvCache* cache) const {
  return final_norm(run_layers(embed(tokens), tokens, {0, config_.layer_count()}, cache));
}

at::Tensor Decoder::logits(const at::Tensor& hidden) const {
  const auto raw = head_->forward(hidden);
  return config_.logit_cap == 0 ? raw : (raw / config_.logit_cap).tanh_() * config_.logit_cap;
}

bool Decoder::can_start_at(std::int64_t layer) const {
  if (layer < 0 || layer >= config_.layer_count()) return layer == config_.layer_count();
  return config_.layers[layer].shared_keys_from.value_or(layer) == layer;
}

DecoderBlock& Decoder::block(std::int64_t layer) const {
  if (layer < 0 || layer >= config_.layer_count()) {
    fail(ErrorKind::usage, "There is no layer ", layer, ": the model's are 0 to ", config_.layer_count() - 1, ".");
  }
  return *blocks_[layer];
}

std::vector<FrozenLinear*> Decoder::linears(std::int64_t layer) {
  const auto& chosen = block(layer);
  return {chosen.qkv.get(), chosen.attention_output.get(), chosen.mlp_input.get(), chosen.mlp_output.get()};
}

std::map<std::string, ResidualAddition>& Decoder::additions(std::int64_t layer) { return block(layer).additions; }

}  // namespace tokengraft
