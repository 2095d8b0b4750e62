#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace tokengraft {

/// The second table of a model with per-layer embeddings.
inline constexpr const char* kPerLayerTable = "embed_tokens_per_layer";

/// Where a family keeps its modules; a tensor's name adds ".weight" or ".bias". An empty name is a module that it
/// lacks. The decoder and the GGUF writer both read a checkpoint through this table.
struct TensorNames {
  std::string prefix;         ///< Of every module but the head, as transformers names it once it is loaded: "model.".
  std::string stored_prefix;  ///< What the files have in its place.
  std::string table;
  std::string positions;
  std::string final_norm;
  std::string head;
  std::string stored_head;
  std::string head_bias;  ///< A tensor's whole name.
  std::string layers;     ///< The names below follow this one and the layer's index.

  std::string mixer_norm;
  std::string mixer_output_norm;
  std::string feed_forward_norm;
  std::string feed_forward_output_norm;
  std::string mixer_sum_norm;
  std::string feed_forward_sum_norm;

  std::string token_types;
  std::string embedding_norm;
  std::string relative_bias;
  std::string transform;  ///< Like the head, these two have no prefix.
  std::string transform_norm;

  std::string qkv;  ///< One matrix in place of the next four.
  std::string query;
  std::string key;
  std::string value;
  std::string key_value;  ///< One matrix in place of `key` and `value`.
  std::string shared_key_value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;

  std::string convolution;  ///< The parent of its in_proj, conv and out_proj.
  std::string delta_net;    ///< The parent of its modules.

  std::string gate_up;  ///< One matrix in place of the next two.
  std::string gate;
  std::string up;
  std::string down;

  std::string router;
  std::string experts;  ///< The parent of gate_up_proj and down_proj, each a stack with a matrix for each expert.
  /// Where the files hold no such stacks: the parent of the experts, and each one's gate, up and down.
  std::string experts_apart;
  std::array<std::string, 3> expert_matrices;

  bool gamma_and_beta = false;  ///< A norm's weight and bias have those names.
  bool transposed = false;      ///< The layers' matrices are stored as [in, out].
  bool qkv_by_head = false;     ///< `qkv` has each head's query, key and value side by side.
  /// As in gpt-oss, the stacks hold [in, out], and the gate's outputs alternate with those that they gate.
  bool experts_transposed = false;
  std::vector<std::string> unused;  ///< Endings of tensors that some files hold and no pass reads.
  std::vector<std::string> towers;  ///< Modules beside the text model, which text does not pass through.

  /// Of a tensor or a module.
  [[nodiscard]] bool is_in_tower(const std::string& name) const {
    return std::ranges::any_of(towers, [&](const std::string& tower) {
      return name.starts_with(tower + '.') || name.starts_with("model." + tower + '.');
    });
  }

  bool operator==(const TensorNames&) const = default;
};

}  // namespace tokengraft
