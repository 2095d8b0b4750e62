#include "tokengraft/core/decoder.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

#include "model/checkpointing.h"
#include "model/encoder_parts.h"
#include "model/layer.h"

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
  if (!tokens.parts.empty() && std::ssize(tokens.parts) != tokens.size())
    fail(ErrorKind::usage, "There are ", tokens.parts.size(), " parts for ", tokens.size(), " tokens.");
}

/// The first entry of `list` that is not in [0, end).
std::optional<std::int64_t> first_outside(const at::Tensor& list, std::int64_t end) {
  const auto entries = list.accessor<std::int64_t, 1>();
  for (std::int64_t i = 0; i < entries.size(0); ++i) {
    if (entries[i] < 0 || entries[i] >= end) return entries[i];
  }
  return std::nullopt;
}

std::uint64_t drawn_seed() {
  auto generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return at::check_generator<at::CPUGeneratorImpl>(generator)->random64();
}

/// `inputs` are the residual stream, and then each layer's own input, if they have any.
at::Tensor run_through(std::span<const std::shared_ptr<DecoderLayer>> layers, detail::Tensors inputs, LayerRun run) {
  inputs.resize(1 + layers.size());
  auto hidden = std::move(inputs[0]);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    check_interrupt();
    hidden = layers[i]->forward(std::move(hidden), inputs[1 + i], run);
  }
  return hidden;
}

}  // namespace

Decoder::Decoder(DecoderConfig config, const WeightReader& read, Precision precision, Ops ops, Quantization weights,
                 const QuantizedReader& read_quantized)
    : config_(std::move(config)),
      precision_(precision),
      ops_(ops),
      quantization_(weights),
      // The scale is rounded to the dtype, as it was in training.
      embedding_scale_(at::scalar_tensor(config_.embedding_scale, precision.dtype()).item<double>()),
      own_hooks_(std::make_shared<Hooks>(Hooks{this})) {
  if (precision.is_automatic()) fail(ErrorKind::usage, "Only load_model picks a precision. Name one.");
  const auto dtype = precision.dtype();
  const bool int8 = precision.is_int8();
  const auto& names = config_.names;
  const auto width = config_.hidden_size;
  const ModuleReader top{*this, norms_, values_, config_, read, read_quantized, dtype, ops, ""};
  table_ = std::make_shared<FrozenTable>(top.table(names.table, config_.vocab_size, width), dtype);
  if (config_.encoder) {
    encoder_ = std::make_shared<EncoderParts>(top);
  } else if (config_.learned_positions) {
    positions_ = std::make_shared<FrozenTable>(top.table(names.positions, config_.context, width), dtype);
  }

  Projection head = table_->table();
  head.module = names.head;
  if (!config_.tied_head) {
    head.tensor = names.stored_head + ".weight";
    head.weight = top.rows(head.tensor, config_.vocab_size, width);
  }
  if (encoder_ && config_.has_head && config_.encoder->head_bias)
    head.bias = top.keep(names.head_bias, read(names.head_bias, {config_.vocab_size}).to(dtype));
  head_table_ = head;
  // The plain head stays, for its rows. Only on the CPU does that take no memory.
  if (weights != Quantization::none && config_.has_head && device().is_cpu()) {
    // It is read anew, so that the pages which this touches are given back.
    auto narrow = top;
    narrow.quantization = Quantization::q8;
    head.weight = narrow.keep_matrix(head.tensor, read(head.tensor, {config_.vocab_size, width}));
  } else if (config_.has_head && head.weight.is_quantized()) {
    head.weight = top.quantized({head.tensor, {config_.vocab_size, width}}).value_or(head.weight);
  }
  head_ = std::make_shared<FrozenLinear>(std::vector{head}, ops, int8);

  if (config_.layer_input_size > 0) layer_inputs_ = std::make_shared<LayerInputs>(top);
  for (std::int64_t i = 0; i < config_.layer_count(); ++i) {
    const ModuleReader layer{
        *this,   norms_, values_, config_, read, read_quantized, dtype, ops, concat(names.layers, '.', i, '.'),
        weights, int8};
    layers_.push_back(std::make_shared<DecoderLayer>(layer, i));
  }
  if (!encoder_ || !names.final_norm.empty()) final_norm_ = top.norm(names.final_norm, width);
}

std::shared_ptr<const Hooks> Decoder::hooks_of(const PassOptions& pass) const {
  auto hooks = pass.adapter.hooks().value_or(default_hooks_);
  if (hooks && hooks->model != this) fail(ErrorKind::mismatch, "This adapter was made for another loaded model.");
  return hooks;
}

void Decoder::set_default_hooks(const std::shared_ptr<const Hooks>& hooks) {
  default_hooks_ = hooks_of({.adapter = hooks});
}

PassOptions Decoder::pinned(PassOptions pass) const {
  pass.adapter = hooks_of(pass);
  if (!at::GradMode::is_enabled()) pass.dropout_seed.reset();
  if (at::GradMode::is_enabled() && !pass.dropout_seed) pass.dropout_seed = drawn_seed();
  return pass;
}

std::shared_ptr<const Schedule> Decoder::schedule(const PassOptions& pass) const {
  const auto hooks = hooks_of(pass);
  return hooks && hooks->schedule ? hooks->schedule : own_hooks_->schedule;
}

bool Decoder::has_hooks(const PassOptions& pass) const {
  return hooks_of(pass) || own_hooks_->schedule ||
         std::ranges::any_of(own_hooks_->additions, [](const auto& layer) { return !layer.second.empty(); });
}

std::vector<std::int64_t> Decoder::computed_places(const PackedTokens& tokens, const PassOptions& pass) const {
  require_consistent(tokens);
  const auto followed = schedule(pass);
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < tokens.size(); ++i) {
    if (!followed || tokens.parts.empty() || followed->computes(tokens.parts[i])) places.push_back(i);
  }
  return places;
}

at::Tensor Decoder::embed(const PackedTokens& tokens, const PassOptions& pass) const {
  require_consistent(tokens);
  if (const auto id = first_outside(tokens.ids, config_.vocab_size)) {
    fail(ErrorKind::usage, "Id ", *id, " is out of range: the model has ids from 0 to ", config_.vocab_size - 1, ".");
  }
  if (const auto position = first_outside(tokens.positions, config_.context)) {
    fail(ErrorKind::limit, "The input has ", tokens.size(), " tokens and reaches position ", *position,
         ", but the model's context holds ", config_.context, ". Shorten it; 'eval' takes longer text in windows.");
  }
  const auto hooks = hooks_of(pass);
  auto hidden = run_hooked(*table_, detail::upload(tokens.ids, device()), hooks.get());
  if (embedding_scale_ != 1) hidden = hidden * embedding_scale_;
  if (encoder_) return encoder_->embed(std::move(hidden), tokens, hooks.get());
  return positions_ ? hidden + run_hooked(*positions_, detail::upload(tokens.positions, device()), hooks.get())
                    : hidden;
}

at::Tensor Decoder::run_layers(at::Tensor hidden, const PackedTokens& tokens, LayerRange range, KvCache* cache,
                               const PassOptions& pass) const {
  return run_range(std::move(hidden), tokens, range, Caches(&cache, cache != nullptr ? 1 : 0), pass);
}

at::Tensor Decoder::forward_each(const PackedTokens& tokens, Caches caches, const PassOptions& pass) const {
  if (caches.empty() || std::ranges::count(caches, nullptr) > 0) fail(ErrorKind::usage, "Each document needs a cache.");
  const at::NoGradGuard no_grad;
  return final_norm(run_range(embed(tokens, pass), tokens, {0, config_.layer_count()}, caches, pass), pass);
}

at::Tensor Decoder::run_range(at::Tensor hidden, const PackedTokens& tokens, LayerRange range, Caches caches,
                              const PassOptions& pass) const {
  require_consistent(tokens);
  if (range.begin < 0 || range.begin > range.end || range.end > config_.layer_count()) {
    fail(ErrorKind::usage, "Layers ", range.begin, " to ", range.end, " are not a range of the model's ",
         config_.layer_count(), ".");
  }
  if (const auto start = config_.start_of_group(range.begin); start != range.begin) {
    fail(ErrorKind::unsupported, "Layer ", range.begin, " or a higher one reads the keys of layer ", start,
         ", so the layers cannot be split there. Split them at the latter.");
  }
  if (hidden.sizes() != at::IntArrayRef{tokens.size(), config_.hidden_size} || hidden.scalar_type() != dtype()) {
    fail(ErrorKind::mismatch, "The hidden state must be ", dtype(), " [", tokens.size(), ", ", config_.hidden_size,
         "], not ", hidden.scalar_type(), " ", hidden.sizes(), ".");
  }
  if (!caches.empty()) config_.require_next_token("Generation");
  if (!caches.empty() && tokens.lengths.size() != caches.size())
    fail(ErrorKind::usage, "A cache holds one document only.");

  const at::AutoGradMode grad_mode(caches.empty() && at::GradMode::is_enabled());
  const auto fixed = pinned(pass);
  const auto plan = std::make_shared<PassPlan>(tokens, fixed, own_hooks_, ops_, hidden, caches);
  if (encoder_) plan->relative_bias = encoder_->relative_bias();
  const auto own_inputs = layer_inputs_ ? layer_inputs_->forward(embed(tokens, fixed), *plan) : detail::Tensors();
  const auto inputs_of = [&](std::int64_t begin, std::int64_t end) {
    detail::Tensors inputs;
    inputs.push_back(std::move(hidden));
    if (layer_inputs_) inputs.insert(inputs.end(), own_inputs.begin() + begin, own_inputs.begin() + end);
    return inputs;
  };
  if (!pass.checkpoint_activations || !at::GradMode::is_enabled())
    return run_through(std::span(layers_).subspan(range.begin, range.end - range.begin),
                       inputs_of(range.begin, range.end), {*plan, caches});

  for (auto begin = range.begin, end = begin + 1; end <= range.end; ++end) {
    if (end < range.end && config_.start_of_group(end) != end) continue;
    const std::vector group(layers_.begin() + begin, layers_.begin() + end);
    hidden = checkpointed([group, plan](const detail::Tensors& inputs) { return run_through(group, inputs, {*plan}); },
                          inputs_of(begin, end));
    begin = end;
  }
  return hidden;
}

at::Tensor Decoder::forward(const PackedTokens& tokens, KvCache* cache, const PassOptions& pass) const {
  require_consistent(tokens);
  const at::AutoGradMode grad_mode(cache == nullptr && at::GradMode::is_enabled());
  const auto fixed = pinned(pass);
  if (const auto followed = schedule(fixed)) return final_norm(followed->run(*this, tokens, cache, fixed), fixed);
  return final_norm(run_layers(embed(tokens, fixed), tokens, {0, config_.layer_count()}, cache, fixed), fixed);
}

at::Tensor Decoder::final_norm(const at::Tensor& hidden, const PassOptions& pass) const {
  return final_norm_ ? run_hooked(*final_norm_, hidden, hooks_of(pass).get()).values : hidden;
}

at::Tensor Decoder::logits(const at::Tensor& hidden, const PassOptions& pass) const {
  if (!config_.has_head)
    fail(ErrorKind::not_found, "The model has no head, so it gives no logits. 'embed' gives its vectors.");
  const auto hooks = hooks_of(pass);
  auto raw = run_hooked(*head_, encoder_ ? encoder_->transform(hidden, hooks.get(), pass) : hidden, hooks.get(), pass);
  if (config_.logit_scale != 1) raw = raw * config_.logit_scale;
  return config_.logit_cap == 0 ? raw : (raw / config_.logit_cap).tanh_() * config_.logit_cap;
}

DecoderLayer& Decoder::layer_at(std::int64_t layer) const {
  if (layer < 0 || layer >= config_.layer_count()) {
    fail(ErrorKind::usage, "There is no layer ", layer, ": the model's are 0 to ", config_.layer_count() - 1, ".");
  }
  return *layers_[layer];
}

std::vector<const FrozenLinear*> Decoder::linears(std::int64_t layer) const { return layer_at(layer).linears(); }

std::vector<const FrozenLinear*> Decoder::linears() const {
  std::vector<const FrozenLinear*> all;
  if (layer_inputs_) all.push_back(layer_inputs_->projection.get());
  for (const auto& layer : layers_) std::ranges::copy(layer->linears(), std::back_inserter(all));
  if (encoder_ && encoder_->transform_layer() != nullptr) all.push_back(encoder_->transform_layer());
  if (config_.has_head) all.push_back(head_.get());
  return all;
}

std::vector<const FrozenExperts*> Decoder::experts() const {
  std::vector<const FrozenExperts*> all;
  for (const auto& layer : layers_) std::ranges::copy(layer->experts(), std::back_inserter(all));
  return all;
}

std::vector<const FrozenLinear*> Decoder::routers() const {
  std::vector<const FrozenLinear*> all;
  for (const auto& layer : layers_) all.push_back(layer->router());
  std::erase(all, nullptr);
  return all;
}

const FrozenTable* Decoder::per_layer_table() const { return layer_inputs_ ? &layer_inputs_->table : nullptr; }

std::vector<const FrozenTable*> Decoder::tables() const {
  std::vector all{table_.get(), per_layer_table(), positions_.get()};
  std::erase(all, nullptr);
  if (encoder_) std::ranges::copy(encoder_->tables(), std::back_inserter(all));
  return all;
}

Additions& Decoder::additions(std::int64_t layer) {
  (void)layer_at(layer);
  return own_hooks_->additions[layer];
}

}  // namespace tokengraft
