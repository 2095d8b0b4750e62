#include "formats/gguf/tensor_links.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "formats/gguf/read/gguf_header.h"

namespace tokengraft {
namespace {

/// Takes the first axis as [outer, a, b, inner], and exchanges a and b.
LinkChange exchanging(std::int64_t a, std::int64_t b, std::int64_t inner) {
  if (a == 1 || b == 1) return {};
  return [=](const at::Tensor& x) { return x.unflatten(0, {-1, a, b, inner}).transpose(1, 2).flatten(0, 3); };
}

/// Changes only `count` rows from `first`.
LinkChange within(std::int64_t first, std::int64_t count, const LinkChange& change) {
  if (!change) return {};
  return [=](const at::Tensor& x) {
    if (x.is_meta()) return x;
    auto result = x.clone();
    result.narrow(0, first, count).copy_(change(x.narrow(0, first, count)));
    return result;
  };
}

LinkChange half(std::int64_t which) {
  return [=](const at::Tensor& x) { return x.unflatten(0, {2, -1}).select(0, which); };
}

LinkChange by_turns(std::int64_t which) {
  return [=](const at::Tensor& x) { return x.unflatten(0, {-1, 2}).select(1, which); };
}

struct LinkLister {
  using enum TensorLink::Form;
  using enum TensorLink::Need;

  std::vector<TensorLink>& links;
  const GgufArchitecture& to;
  const DecoderConfig& model;
  const TensorNames& names;
  const GgufHeader* file;
  std::string ours;    ///< The scope in the checkpoint,
  std::string theirs;  ///< and in the file.

  /// One tensor, by its whole names within the scopes.
  void add_tensor(const std::string& name, const std::string& own, TensorLink link = {.form = numbers}) const {
    link.stored = theirs + name;
    link.own = ours + own;
    links.push_back(std::move(link));
  }

  /// A weight and any bias, unless the family has no such module.
  void add(const std::string& name, const std::string& own, TensorLink link = {}, bool is_norm = false) const {
    if (own.empty()) return;
    const bool old_names = is_norm && names.gamma_and_beta;
    const TensorLink bias{.form = numbers, .need = if_there, .rows = link.rows, .values = link.values};
    link.transposed = names.transposed && !theirs.empty() && !is_norm;
    add_tensor(name + ".weight", own + (old_names ? ".gamma" : ".weight"), std::move(link));
    add_tensor(name + ".bias", own + (old_names ? ".beta" : ".bias"), bias);
  }

  void add_norm(const std::string& name, const std::string& own, TensorLink link = {}) const {
    if (model.norm == NormKind::rms_offset) {
      link.values = [then = link.values](const at::Tensor& x) { return then ? then(x + 1) : x + 1; };
      link.values_back = [](const at::Tensor& x) { return x - 1; };
    }
    add(name, own, std::move(link), /*is_norm=*/true);
  }

  /// Turns the links of queries, keys and values, from `start` on, into those to one tensor of weights and one of
  /// biases.
  void fuse_projections(const AttentionConfig& attention, std::ptrdiff_t start) const {
    const auto queries = attention.heads * attention.head_dim;
    const auto keys = attention.kv_heads * attention.head_dim;
    for (const std::string leaf : {".weight", ".bias"}) {
      const auto fused = concat(theirs, "attn_qkv", leaf);
      TensorLink::Part part{.total = queries + 2 * keys};
      for (const auto& [name, count] : {std::pair("attn_q", queries), {"attn_k", keys}, {"attn_v", keys}}) {
        const auto link =
            std::ranges::find(links.begin() + start, links.end(), concat(theirs, name, leaf), &TensorLink::stored);
        part.first += std::exchange(part.count, count);
        link->stored = fused;
        link->part = part;
        std::rotate(link, link + 1, links.end());
      }
    }
  }

  void add_kind(const AttentionConfig& attention) const {
    const auto start = std::ssize(links);
    const auto queries = attention.heads * attention.head_dim;
    const double factor = attention.scale / llama_cpp_scale(to, model, attention);
    const LinkChange scale = factor == 1 ? LinkChange() : [factor](const at::Tensor& x) { return x * factor; };
    const bool normed = attention.norms != QueryKeyNorms::none;
    const bool turned = to.turns_pairs && !(attention.rope && attention.rope->layout == RopeLayout::pairs);
    const auto pairs = turned ? exchanging(2, attention.head_dim / 2, 1) : LinkChange();
    add("attn_qkv", names.qkv,
        {.rows = names.qkv_by_head ? exchanging(attention.heads, 3, attention.head_dim) : LinkChange(),
         .values = within(0, queries, scale)});
    add("attn_q", names.query, {.rows = pairs, .values = normed ? LinkChange() : scale});
    if (normed) add_norm("attn_q_norm", names.query_norm, {.values = scale});
    add("attn_output", names.attention_output);
    if (attention.sinks) add_tensor("attn_sinks.weight", "self_attn.sinks");
    const auto keys = attention.borrows_keys_from ? never : always;
    add("attn_k", names.key, {.need = keys, .rows = pairs});
    if (normed) add_norm("attn_k_norm", names.key_norm, {.need = keys});
    if (!attention.values_are_keys) add("attn_v", names.value, {.need = keys});
    const bool has_all_apart = !names.query.empty() && !attention.values_are_keys && !attention.borrows_keys_from;
    const bool is_fused = file != nullptr ? file->tensor(theirs + "attn_qkv.weight") != nullptr : to.fuses_qkv;
    if (has_all_apart && !attention.gated && is_fused) fuse_projections(attention, start);
  }

  void add_kind(const ConvolutionConfig& /*config*/) const {
    add("shortconv.in_proj", names.convolution + ".in_proj");
    add_tensor("shortconv.conv.weight", names.convolution + ".conv.weight", {.form = taps});
    add("shortconv.out_proj", names.convolution + ".out_proj");
  }

  /// llama.cpp's value head h reads key head h mod key_heads.
  void add_kind(const DeltaNetConfig& net) const {
    const auto own = names.delta_net + '.';
    const auto by_head = [&](std::int64_t size) {
      return exchanging(net.key_heads, net.value_heads / net.key_heads, size);
    };
    const auto values =
        within(2 * net.key_heads * net.key_dim, net.value_heads * net.value_dim, by_head(net.value_dim));
    add("attn_qkv", own + "in_proj_qkv", {.rows = values});
    add("attn_gate", own + "in_proj_z", {.rows = by_head(net.value_dim)});
    add("ssm_beta", own + "in_proj_b", {.rows = by_head(1)});
    add("ssm_alpha", own + "in_proj_a", {.rows = by_head(1)});
    add_tensor("ssm_conv1d.weight", own + "conv1d.weight", {.form = taps, .rows = values});
    add_tensor("ssm_a", own + "A_log",
               {.form = numbers,
                .rows = by_head(1),
                .values = [](const at::Tensor& x) { return -x.exp(); },
                .values_back = [](const at::Tensor& x) { return x.neg().log(); }});
    add_tensor("ssm_dt.bias", own + "dt_bias", {.form = numbers, .rows = by_head(1)});
    add("ssm_norm", own + "norm");
    add("ssm_out", own + "out_proj", {.columns = by_head(net.value_dim)});
  }

  void add_kind(const MlpConfig& /*config*/) const {
    if (to.is("granite")) add("ffn_gate", names.gate_up, {.rows = half(0)});
    add("ffn_up", names.gate_up, {.rows = to.is("granite") ? half(1) : LinkChange()});
    add("ffn_gate", names.gate);
    add("ffn_up", names.up);
    add("ffn_down", names.down);
  }

  void add_kind(const ExpertsConfig& config) const {
    add_tensor("ffn_gate_inp.weight", names.router + ".weight");
    if (config.bias) add_tensor("ffn_gate_inp.bias", names.router + ".bias");
    const std::array<std::string, 3> matrices{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    for (std::int64_t matrix = 0; matrix < 3; ++matrix) {
      const auto stack = names.experts + (matrix < 2 ? ".gate_up_proj" : ".down_proj");
      const auto part = matrix == 2 ? LinkChange() : names.experts_transposed ? by_turns(matrix) : half(matrix);
      const auto name = matrices.at(matrix) + ".weight";
      for (std::int64_t i = 0; i < config.experts; ++i) {
        if (names.experts_apart.empty()) {
          add_tensor(name, stack,
                     {.expert = i, .own_is_stack = true, .transposed = names.experts_transposed, .rows = part});
        } else {
          add_tensor(name, concat(names.experts_apart, '.', i, '.', names.expert_matrices.at(matrix), ".weight"),
                     {.expert = i});
        }
      }
      for (std::int64_t i = 0; config.bias && i < config.experts; ++i)
        add_tensor(matrices.at(matrix) + ".bias", stack + "_bias",
                   {.form = numbers, .expert = i, .own_is_stack = true, .rows = part});
    }
  }

  void add_layer(const LayerConfig& layer) const {
    if (layer.mixer_norms.input) add_norm("attn_norm", names.mixer_norm);
    std::visit([this](const auto& kind) { add_kind(kind); }, layer.mixer);
    add_norm("post_attention_norm", names.mixer_output_norm);
    add_norm("attn_output_norm", names.mixer_sum_norm);
    add_norm(to.is("gpt-oss") || to.is("qwen35") ? "post_attention_norm" : "ffn_norm", names.feed_forward_norm);
    std::visit([this](const auto& kind) { add_kind(kind); }, layer.feed_forward);
    add_norm("post_ffw_norm", names.feed_forward_output_norm);
    add_norm("layer_output_norm", names.feed_forward_sum_norm);
    if (layer.scaled) add_tensor("layer_output_scale.weight", "layer_scalar");
    if (model.layer_input_size == 0) return;
    add("inp_gate", "per_layer_input_gate");
    add("proj", "per_layer_projection");
    add_norm("post_norm", "post_per_layer_input_norm");
  }

  void add_inputs() const {
    add("token_embd", names.table);
    if (model.learned_positions) {
      // llama.cpp counts positions from 0.
      const auto unread = model.encoder && model.encoder->padding_id ? *model.encoder->padding_id + 1 : 0;
      const LinkChange rest = [unread](const at::Tensor& x) { return x.slice(0, unread); };
      add_tensor("position_embd.weight", names.positions + ".weight",
                 {.form = numbers, .rows = unread > 0 ? rest : LinkChange()});
    }
    if (model.encoder && model.encoder->token_types > 0)
      add_tensor("token_types.weight", names.token_types + ".weight");
    add_norm("token_embd_norm", names.embedding_norm);
    if (model.layer_input_size == 0) return;
    add("per_layer_token_embd", kPerLayerTable);
    add("per_layer_model_proj", "per_layer_model_projection");
    add_norm("per_layer_proj_norm", "per_layer_projection_norm");
  }
};

}  // namespace

std::vector<TensorLink> tensor_links(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const GgufHeader* file) {
  std::vector<TensorLink> links;
  const auto& names = model.names;
  const auto lister = [&](std::string ours, std::string theirs = "") {
    return LinkLister{links, architecture, model, names, file, std::move(ours), std::move(theirs)};
  };
  const auto top = lister(names.stored_prefix);
  top.add_inputs();
  for (std::int64_t i = 0; i < model.layer_count(); ++i)
    lister(concat(names.stored_prefix, names.layers, '.', i, '.'), concat("blk.", i, '.')).add_layer(model.layers[i]);
  top.add_norm(architecture.is("lfm2") ? "token_embd_norm" : "output_norm", names.final_norm);
  if (model.encoder) return links;
  if (!model.tied_head) lister("").add("output", names.stored_head);
  if (model.tied_head && architecture.needs_head) top.add("output", names.table);
  return links;
}

}  // namespace tokengraft
