#include "tokengraft/io/loaded_names.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace tokengraft {
namespace {

struct LoadedName {
  std::string_view family;  ///< Empty for both.
  std::string_view stored;
  std::string_view loaded;
};

constexpr std::string_view kFusedPart = ".Wqkv.";

/// As in transformers' conversion_mapping.py.
constexpr auto kLoadedNames = std::to_array<LoadedName>({
    {"", ".encoder.layers.", ".layers."},
    {"", ".emb_ln.", ".embeddings.LayerNorm."},
    {"", ".norm1.", ".post_attention_layernorm."},
    {"", ".norm2.", ".post_mlp_layernorm."},
    {"", ".out_proj.", ".o_proj."},
    {"jina_embeddings_v3", ".mixer.", ".self_attn."},
    {"nomic_bert", ".attn.", ".self_attn."},
    {"nomic_bert", ".fc11.", ".up_proj."},
    {"nomic_bert", ".fc12.", ".gate_proj."},
    {"nomic_bert", ".fc2.", ".down_proj."},
});

/// The tensors that loading changes, each with its new names. One that cannot be split, or whose new name is taken,
/// stays as it is, so that the decoder refuses it by its stored name.
std::map<std::string, std::vector<std::string>> renames_in(const TensorMap& stored, const OrderedJson& config) {
  std::map<std::string, std::vector<std::string>> renames;
  const auto is_taken = [&](const std::string& name) { return stored.contains(name); };
  for (const auto& [name, tensor] : stored) {
    auto names = loaded_names_of(name, config);
    if (!tensor.shape().empty() && tensor.shape().front() % std::ssize(names) == 0 &&
        std::ranges::none_of(names, is_taken))
      renames[name] = std::move(names);
  }
  return renames;
}

}  // namespace

std::vector<std::string> loaded_names_of(const std::string& name, const OrderedJson& config) {
  const auto type = config.find("model_type");
  if (type == config.end() || (*type != "nomic_bert" && *type != "jina_embeddings_v3")) return {name};
  auto own = '.' + name + '.';
  if (own.find(".classifier.") != std::string::npos) return {name};  // It has an out_proj too.
  for (const auto& row : kLoadedNames) {
    const auto at = own.find(row.stored);
    if (at != std::string::npos && (row.family.empty() || row.family == type->get<std::string>()))
      own.replace(at, row.stored.size(), row.loaded);
  }
  const auto without_ends = [](const std::string& dotted) { return dotted.substr(1, dotted.size() - 2); };
  const auto fused = own.find(kFusedPart);
  if (fused == std::string::npos) return {without_ends(own)};
  std::vector<std::string> thirds;
  for (const char* part : {".q_proj.", ".k_proj.", ".v_proj."})
    thirds.push_back(without_ends(std::string(own).replace(fused, kFusedPart.size(), part)));
  return thirds;
}

TensorMap with_loaded_names(TensorMap tensors, const OrderedJson& config) {
  for (const auto& [name, names] : renames_in(tensors, config)) {
    const auto whole = tensors.extract(name).mapped();
    const auto rows = whole.shape().front() / std::ssize(names);
    for (std::int64_t i = 0; i < std::ssize(names); ++i) tensors[names[i]] = whole.rows(i * rows, rows);
  }
  return tensors;
}

Checkpoint with_loaded_names(Checkpoint checkpoint) {
  const auto config = checkpoint.config();
  checkpoint.tensors = with_loaded_names(std::move(checkpoint.tensors), config);
  return checkpoint;
}

Checkpoint with_stored_names(Checkpoint changed, const Checkpoint& stored) {
  for (const auto& [name, names] : renames_in(stored.tensors, stored.config())) {
    const auto first = changed.tensor(names.front());
    auto shape = first.shape();
    shape.front() *= std::ssize(names);
    Bytes bytes;
    for (const auto& part : names) {
      bytes.append(changed.tensor(part).to(first.dtype()).bytes());
      changed.tensors.erase(part);
    }
    changed.tensors[name] = {first.dtype(), shape, bytes};
  }
  return changed;
}

}  // namespace tokengraft
