#include "tokengraft/io/loaded_names.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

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

/// Empty unless it is one of the two.
std::string renaming_family(const OrderedJson& config) {
  const auto type = config.value("model_type", OrderedJson());
  return type == "nomic_bert" || type == "jina_embeddings_v3" ? type.get<std::string>() : "";
}

/// One name, or three for the thirds of a fused tensor.
std::vector<std::string> loaded_names_of(const std::string& name, const std::string& family) {
  auto own = '.' + name;
  // A classifier has an out_proj too.
  if (family.empty() || own.find(".classifier.") != std::string::npos) return {name};
  for (const auto& row : kLoadedNames) {
    const auto at = own.find(row.stored);
    if (at != std::string::npos && (row.family.empty() || row.family == family))
      own.replace(at, row.stored.size(), row.loaded);
  }
  const auto fused = own.find(kFusedPart);
  if (fused == std::string::npos) return {own.substr(1)};
  std::vector<std::string> thirds;
  for (const char* part : {".q_proj.", ".k_proj.", ".v_proj."})
    thirds.push_back(std::string(own).replace(fused, kFusedPart.size(), part).substr(1));
  return thirds;
}

/// The stored tensors that loading changes, each with its new names. One that cannot be split, or whose new name is
/// taken, stays as it is, so that the decoder refuses it by its stored name.
std::map<std::string, std::vector<std::string>> renames_in(const Checkpoint& stored) {
  std::map<std::string, std::vector<std::string>> renames;
  const auto family = renaming_family(stored.config());
  for (const auto& [name, tensor] : stored.tensors) {
    auto names = loaded_names_of(name, family);
    const auto is_taken = [&](const std::string& other) { return stored.tensors.contains(other); };
    if (!tensor.shape().empty() && tensor.shape().front() % std::ssize(names) == 0 &&
        std::ranges::none_of(names, is_taken))
      renames[name] = std::move(names);
  }
  return renames;
}

}  // namespace

Checkpoint with_loaded_names(Checkpoint checkpoint) {
  for (const auto& [name, names] : renames_in(checkpoint)) {
    const auto whole = checkpoint.tensors.extract(name).mapped();
    const auto rows = whole.shape().front() / std::ssize(names);
    for (std::int64_t i = 0; i < std::ssize(names); ++i) checkpoint.tensors[names[i]] = whole.rows(i * rows, rows);
  }
  return checkpoint;
}

Checkpoint with_stored_names(Checkpoint changed, const Checkpoint& stored) {
  for (const auto& [name, names] : renames_in(stored)) {
    if (changed.tensors.contains(name)) continue;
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

bool is_renamed_on_loading(const std::string& name, const OrderedJson& config) {
  return loaded_names_of(name, renaming_family(config)).front() != name;
}

}  // namespace tokengraft
