#include "decoder/block.h"

#include <ATen/ATen.h>

#include "decoder/attention.h"

namespace tokengraft {
namespace {

at::Tensor normed_if(const std::optional<Norm>& norm, const at::Tensor& x) { return norm ? (*norm)(x) : x; }

/// Adds to `store`, and returns the keys that the added tokens' queries may need.
KeysValues remember(KeyStore& store, const KeysValues& added, std::int64_t window) {
  if (store.size() == 0) {
    store.append(added, window);
    return added;
  }
  if (window == 0 || added.keys.size(0) == 1) {
    store.append(added, window);
    return store.in_any_order();
  }
  // The ring is about to lose keys that the first of these queries still see.
  const auto earlier = store.in_order();
  KeysValues all{at::cat({earlier.keys, added.keys}), at::cat({earlier.values, added.values})};
  store.append(added, window);
  return all;
}

std::vector<Projection> read_qkv(const ModuleReader& reader, std::int64_t index) {
  const auto& config = reader.config;
  const auto& names = config.names;
  const auto q = config.heads * config.head_dim;
  const auto k = config.kv_heads * config.head_dim;
  const std::vector<std::vector<std::int64_t>> layouts = {{q + 2 * k}, {q, 2 * k}, {q, k, k}};
  std::vector<Projection> projections;
  for (const auto rows : layouts.at(names.qkv.size() - 1)) {
    projections.push_back(reader.projection(names.qkv[projections.size()], rows, config.width, config.qkv_bias));
  }
  if (config.layers[index].shared_keys_from == index) {
    projections.push_back(reader.projection(names.shared_kv, 2 * k, config.width, config.qkv_bias));
  }
  return projections;
}

}  // namespace

DecoderBlock::DecoderBlock(const ModuleReader& reader, std::int64_t index) : index_(index) {
  const auto& config = reader.config;
  const auto& names = config.names;
  const auto linear = [this](const char* role, std::vector<Projection> projections) {
    return register_module(role, std::make_shared<FrozenLinear>(std::move(projections)));
  };
  qkv = linear("qkv", read_qkv(reader, index));
  attention_output =
      linear("attention_output", {reader.projection(names.attention_output, config.width,
                                                    config.heads * config.head_dim, config.attention_output_bias)});
  std::vector<Projection> inputs;
  for (const auto& name : names.mlp_input) {
    inputs.push_back(reader.projection(name, config.mlp_width, config.width, config.mlp_bias));
  }
  mlp_input = linear("mlp_input", std::move(inputs));
  mlp_output =
      linear("mlp_output", {reader.projection(names.mlp_output, config.width, config.mlp_width, config.mlp_bias)});

  attention_norm_ = reader.norm(names.attention_norm, config.width, *this, "attention_norm");
  mlp_norm_ = reader.norm(names.mlp_norm, config.width, *this, "mlp_norm");
  if (config.head_norms) {
    query_norm_ = reader.norm(names.query_norm, config.head_dim, *this, "query_norm");
    key_norm_ = reader.norm(names.key_norm, config.head_dim, *this, "key_norm");
  }
  if (!names.attention_output_norm.empty()) {
    attention_output_norm_ = reader.norm(names.attention_output_norm, config.width, *this, "attention_output_norm");
  }
  if (!names.mlp_output_norm.empty()) {
    mlp_output_norm_ = reader.norm(names.mlp_output_norm, config.width, *this, "mlp_output_norm");
  }
}

at::Tensor DecoderBlock::attention(const at::Tensor& normed, const Rotation& rotate, Pass& pass) const {
  const auto& config = pass.config;
  const auto& layer = config.layers[index_];
  const bool shares = layer.shared_keys_from == index_;
  std::vector<std::int64_t> heads(shares ? 5 : 3, config.kv_heads);
  heads[0] = config.heads;
  const auto parts = qkv->forward(normed).view({normed.size(0), -1, config.head_dim}).split_with_sizes(heads, 1);

  const auto keys_values = [&](std::size_t first, KeyStore KvCache::Layer::* store, std::int64_t window) {
    const KeysValues added{rotate(normed_if(key_norm_, parts[first])), parts[first + 1]};
    return pass.cache != nullptr ? remember(pass.cache->layers[index_].*store, added, window) : added;
  };
  if (shares) pass.shared = keys_values(3, &KvCache::Layer::shared, 0);
  return attend(rotate(normed_if(query_norm_, parts[0])), keys_values(1, &KvCache::Layer::own, layer.window),
                layer.shared_keys_from ? pass.shared : KeysValues{}, pass.tokens.lengths, layer);
}

at::Tensor DecoderBlock::forward(at::Tensor hidden, const Rotation& rotate, Pass& pass) const {
  const auto& config = pass.config;
  for (const auto& [name, addition] : additions) {
    std::any* state = pass.cache != nullptr ? &pass.cache->layers[index_].states[name] : nullptr;
    hidden = hidden + addition(hidden, pass.tokens, state);
  }
  const auto attended = attention_output->forward(attention(attention_norm_(hidden), rotate, pass));
  hidden = hidden.add(normed_if(attention_output_norm_, attended), config.residual_scale);
  const auto activated = activate(mlp_input->forward(mlp_norm_(hidden)), config.activation, config.mlp_width);
  return hidden.add(normed_if(mlp_output_norm_, mlp_output->forward(activated)), config.residual_scale);
}

}  // namespace tokengraft
