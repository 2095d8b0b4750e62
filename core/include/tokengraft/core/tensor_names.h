#pragma once

#include <string>
#include <vector>

namespace tokengraft {

/// Where a family keeps its modules; a tensor's name adds ".weight" or ".bias". An empty name is a module that it
/// lacks. The decoder and the GGUF writer both read a checkpoint through this table.
struct TensorNames {
  std::string prefix;  ///< Of every module but the head: "model.".
  std::string table;
  std::string positions;
  std::string final_norm;
  std::string head;
  std::string layers;  ///< The names below follow this one and the layer's index.

  std::string mixer_norm;
  std::string mixer_output_norm;
  std::string feed_forward_norm;
  std::string feed_forward_output_norm;

  std::string qkv;  ///< One matrix in place of the next four.
  std::string query;
  std::string key;
  std::string value;
  std::string key_value;  ///< One matrix in place of `key` and `value`.
  std::string shared_key_value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;

  std::string gate;
  std::string up;
  std::string down;

  bool transposed = false;          ///< The layers' matrices are stored as [in, out].
  bool prefix_stored = true;        ///< False for a checkpoint saved without its head, whose tensors lack `prefix`.
  std::vector<std::string> unused;  ///< Endings of tensors that some files hold and no pass reads.

  [[nodiscard]] std::string stored_prefix() const { return prefix_stored ? prefix : ""; }

  bool operator==(const TensorNames&) const = default;
};

}  // namespace tokengraft
