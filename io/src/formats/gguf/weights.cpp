#include "formats/gguf/weights.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"

namespace tokengraft {
namespace {

/// Takes a layer's weight or its bias, whose first axis is the same. Empty for no change.
using Change = std::function<at::Tensor(const at::Tensor&)>;

/// One matrix at a time, and never kept. Its shape comes from a run on the meta device.
LazyTensor changed(const LazyTensor& tensor, const Change& change) {
  if (!change) return tensor;
  const auto shape = change(at::empty(tensor.shape(), at::kMeta)).sizes().vec();
  const auto read = [tensor, change](std::int64_t, std::int64_t) { return change(tensor.map()).reshape({1, -1}); };
  return LazyTensor::from_rows(tensor.dtype(), {1, c10::multiply_integers(shape)}, read).reshape(shape);
}

Change then(const Change& first, const Change& second) {
  if (!first || !second) return first ? first : second;
  return [=](const at::Tensor& x) { return second(first(x)); };
}

/// Takes an axis as [outer, a, b, inner], and exchanges a and b.
Change exchanging(std::int64_t a, std::int64_t b, std::int64_t inner, std::int64_t axis = 0) {
  return [=](const at::Tensor& x) {
    return x.unflatten(axis, {-1, a, b, inner}).transpose(axis + 1, axis + 2).flatten(axis, axis + 3);
  };
}

/// Changes only `count` rows from `first`.
Change within(std::int64_t first, std::int64_t count, const Change& change) {
  if (!change) return {};
  return [=](const at::Tensor& x) {
    if (x.is_meta()) return x;
    auto result = x.clone();
    result.narrow(0, first, count).copy_(change(x.narrow(0, first, count)));
    return result;
  };
}

Change half(std::int64_t which) {
  return [=](const at::Tensor& x) { return x.chunk(2)[which]; };
}

LazyTensor stacked(const std::vector<LazyTensor>& parts) {
  Bytes bytes;
  for (const auto& part : parts) bytes.append(part.bytes());
  auto shape = parts.front().shape();
  shape.insert(shape.begin(), std::ssize(parts));
  return {parts.front().dtype(), shape, bytes};
}

struct WeightsWriter {
  std::vector<GgufTensor>& tensors;
  const GgufArchitecture& to;
  const DecoderConfig& model;
  const Checkpoint& stored;
  const Checkpoint& cast;
  const TensorNames& names;
  std::string ours;    ///< The scope in the checkpoint,
  std::string theirs;  ///< and in the file.

  void add_numbers(const std::string& name, const std::string& own, const Change& change = {}) const {
    tensors.push_back({theirs + name, changed(stored.tensor(ours + own).to(DType::F32), change)});
  }

  void add_matrix(const std::string& name, const LazyTensor& matrix) const {
    tensors.push_back({theirs + name + ".weight", matrix});
  }

  /// A weight and any bias, unless the family has no such module.
  void add(const std::string& name, const std::string& own, const Change& change = {}) const {
    if (own.empty()) return;
    const auto& weight = cast.tensor(ours + own + ".weight");
    const bool transposed = names.transposed && !theirs.empty();
    if (weight.shape().size() == 1) {
      add_numbers(name + ".weight", own + ".weight", change);
    } else {
      add_matrix(name, changed(weight, then(transposed ? Change(&at::Tensor::t) : Change(), change)));
    }
    if (stored.tensors.contains(ours + own + ".bias")) add_numbers(name + ".bias", own + ".bias", change);
  }

  void add_norm(const std::string& name, const std::string& own, const Change& change = {}) const {
    const Change offset = [](const at::Tensor& x) { return x.is_meta() ? x : x + 1; };
    add(name, own, then(model.norm == NormKind::rms_offset ? offset : Change(), change));
  }

  void add_kind(const AttentionConfig& attention) const {
    const auto queries = attention.heads * attention.head_dim;
    const double factor = attention.scale / llama_cpp_scale(to, model, attention);
    const Change scale =
        factor == 1 ? Change() : [factor](const at::Tensor& x) { return x.is_meta() ? x : x * factor; };
    const bool normed = attention.norms != QueryKeyNorms::none;
    const bool turned = to.turns_pairs && !(attention.rope && attention.rope->layout == RopeLayout::pairs);
    const auto pairs = turned ? exchanging(2, attention.head_dim / 2, 1) : Change();
    add("attn_qkv", names.qkv,
        then(names.qkv_by_head ? exchanging(attention.heads, 3, attention.head_dim) : Change(),
             within(0, queries, scale)));
    add("attn_q", names.query, then(pairs, normed ? Change() : scale));
    if (normed) add_norm("attn_q_norm", names.query_norm, scale);
    add("attn_output", names.attention_output);
    if (attention.sinks) add_numbers("attn_sinks.weight", "self_attn.sinks");
    if (attention.borrows_keys_from) return;
    add("attn_k", names.key, pairs);
    if (normed) add_norm("attn_k_norm", names.key_norm);
    if (!attention.values_are_keys) add("attn_v", names.value);
  }

  void add_kind(const ConvolutionConfig& /*config*/) const {
    add("shortconv.in_proj", names.convolution + ".in_proj");
    add_numbers("shortconv.conv.weight", names.convolution + ".conv.weight",
                [](const at::Tensor& x) { return x.squeeze(1); });
    add("shortconv.out_proj", names.convolution + ".out_proj");
  }

  /// llama.cpp's value head h reads key head h mod key_heads.
  void add_kind(const DeltaNetConfig& net) const {
    const auto own = names.delta_net + '.';
    const auto by_head = [&](std::int64_t size, std::int64_t axis = 0) {
      return exchanging(net.key_heads, net.value_heads / net.key_heads, size, axis);
    };
    const auto values =
        within(2 * net.key_heads * net.key_dim, net.value_heads * net.value_dim, by_head(net.value_dim));
    add("attn_qkv", own + "in_proj_qkv", values);
    add("attn_gate", own + "in_proj_z", by_head(net.value_dim));
    add("ssm_beta", own + "in_proj_b", by_head(1));
    add("ssm_alpha", own + "in_proj_a", by_head(1));
    add_numbers("ssm_conv1d.weight", own + "conv1d.weight",
                then(values, [](const at::Tensor& x) { return x.squeeze(1); }));
    add_numbers("ssm_a", own + "A_log",
                then(by_head(1), [](const at::Tensor& x) { return x.is_meta() ? x : -x.exp(); }));
    add_numbers("ssm_dt.bias", own + "dt_bias", by_head(1));
    add("ssm_norm", own + "norm");
    add("ssm_out", own + "out_proj", by_head(net.value_dim, 1));
  }

  void add_kind(const MlpConfig& /*config*/) const {
    if (to.is("granite")) add("ffn_gate", names.gate_up, half(0));
    add("ffn_up", names.gate_up, to.is("granite") ? half(1) : Change());
    add("ffn_gate", names.gate);
    add("ffn_up", names.up);
    add("ffn_down", names.down);
  }

  void add_kind(const ExpertsConfig& config) const {
    add_numbers("ffn_gate_inp.weight", names.router + ".weight");
    if (config.bias) add_numbers("ffn_gate_inp.bias", names.router + ".bias");
    const std::array matrices{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    for (std::int64_t matrix = 0; matrix < 3; ++matrix) {
      const auto stack = concat(ours, names.experts, matrix < 2 ? ".gate_up_proj" : ".down_proj");
      const Change by_turns = [matrix](const at::Tensor& x) { return x.unflatten(0, {-1, 2}).select(1, matrix); };
      const auto part = matrix == 2 ? Change() : names.experts_transposed ? by_turns : half(matrix);
      const auto slice = [](const LazyTensor& all, std::int64_t i) {
        return all.rows(i, 1).reshape({all.shape().begin() + 1, all.shape().end()});
      };
      std::vector<LazyTensor> weights;
      std::vector<LazyTensor> biases;
      for (std::int64_t i = 0; i < config.experts; ++i) {
        weights.push_back(names.experts_apart.empty()
                              ? changed(slice(cast.tensor(stack), i),
                                        then(names.experts_transposed ? Change(&at::Tensor::t) : Change(), part))
                              : cast.tensor(concat(ours, names.experts_apart, '.', i, '.',
                                                   names.expert_matrices.at(matrix), ".weight")));
        if (config.bias) biases.push_back(changed(slice(stored.tensor(stack + "_bias").to(DType::F32), i), part));
      }
      add_matrix(matrices.at(matrix), stacked(weights));
      if (config.bias) tensors.push_back({concat(theirs, matrices.at(matrix), ".bias"), stacked(biases)});
    }
  }

  void add_layer(const LayerConfig& layer) const {
    add_norm("attn_norm", names.mixer_norm);
    std::visit([this](const auto& kind) { add_kind(kind); }, layer.mixer);
    add_norm("post_attention_norm", names.mixer_output_norm);
    add_norm(to.is("gpt-oss") || to.is("qwen35") ? "post_attention_norm" : "ffn_norm", names.feed_forward_norm);
    std::visit([this](const auto& kind) { add_kind(kind); }, layer.feed_forward);
    add_norm("post_ffw_norm", names.feed_forward_output_norm);
    if (layer.scaled) add_numbers("layer_output_scale.weight", "layer_scalar");
    if (model.layer_input_size == 0) return;
    add("inp_gate", "per_layer_input_gate");
    add("proj", "per_layer_projection");
    add_norm("post_norm", "post_per_layer_input_norm");
  }
};

}  // namespace

std::vector<GgufTensor> gguf_weights(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const Checkpoint& checkpoint, DType dtype) {
  std::vector<GgufTensor> tensors;
  const auto cast = with_dtype(checkpoint, dtype);
  const auto& names = model.names;
  const auto writer = [&](std::string ours, std::string theirs = "") {
    return WeightsWriter{tensors, architecture, model, checkpoint, cast, names, std::move(ours), std::move(theirs)};
  };
  const auto top = writer(names.stored_prefix);
  top.add("token_embd", names.table);
  if (model.learned_positions) top.add_numbers("position_embd.weight", names.positions + ".weight");
  if (model.layer_input_size > 0) {
    top.add("per_layer_token_embd", kPerLayerTable);
    top.add("per_layer_model_proj", "per_layer_model_projection");
    top.add_norm("per_layer_proj_norm", "per_layer_projection_norm");
  }
  for (std::int64_t i = 0; i < model.layer_count(); ++i)
    writer(concat(names.stored_prefix, names.layers, '.', i, '.'), concat("blk.", i, '.')).add_layer(model.layers[i]);
  top.add_norm(architecture.is("lfm2") ? "token_embd_norm" : "output_norm", names.final_norm);
  if (!model.tied_head) writer("").add("output", names.stored_head);
  if (model.tied_head && architecture.needs_head) top.add("output", names.table);
  return tensors;
}

}  // namespace tokengraft
