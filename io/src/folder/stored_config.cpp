#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/text_config.h"

#include "folder/moth.h"
#include "formats/gguf/read/gguf_source.h"

namespace tokengraft {
namespace {

/// transformers has stored one model under several names, and leaves out the first part where it saves no head.
void fit_names(TensorNames& names, const TensorMap& tensors) {
  for (const char* prefix : {"", "model.language_model.", "language_model.model.", "language_model."}) {
    if (tensors.contains(prefix + names.table + ".weight")) names.stored_prefix = prefix;
  }
  for (const auto& head : {names.head, "language_model." + names.head}) {
    if (tensors.contains(head + ".weight")) names.stored_head = head;
  }
  if (!names.head_bias.empty() && tensors.contains(names.head + ".bias")) names.head_bias = names.head + ".bias";
  names.gamma_and_beta = tensors.contains(names.stored_prefix + names.embedding_norm + ".gamma");
  const auto is_stack = [&](const auto& entry) { return entry.first.ends_with(names.experts + ".gate_up_proj"); };
  if (!names.experts_apart.empty() && std::ranges::any_of(tensors, is_stack)) {
    names.experts_apart.clear();
    names.router = "mlp.gate";
  }
}

/// A decoder's head that is absent is an error, unless the model was saved without the prefix that a head calls for. An
/// encoder's head is known by its transform; one that has none is there if it is stored, or tied under that prefix.
bool lacks_head(const DecoderConfig& config, const Checkpoint& checkpoint) {
  const auto& names = config.names;
  const auto has = [&](const std::string& module) { return checkpoint.tensors.contains(module + ".weight"); };
  if (!config.encoder)
    return !config.tied_head && !has(names.stored_head) && names.stored_prefix.empty() && !names.prefix.empty();
  if (!config.has_head || (config.encoder->head_bias && !checkpoint.tensors.contains(names.head_bias))) return true;
  if (!names.transform.empty()) return !has(names.transform);
  return !has(names.stored_head) && (!config.tied_head || names.stored_prefix.empty());
}

void drop_head(DecoderConfig& config) {
  auto& names = config.names;
  config.has_head = false;
  config.tied_head = true;
  names.prefix.erase(0, names.prefix.find('.') + 1);
  names.unused.push_back(names.stored_head + ".weight");
  if (config.encoder) names.towers.insert(names.towers.end(), {names.head, names.transform, names.transform_norm});
}

}  // namespace

bool is_moth(const Checkpoint& checkpoint) {
  return checkpoint.files.contains("config.json") &&
         std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return is_moth_tensor(entry.first); }) &&
         !checkpoint.config().contains("model_type");
}

DecoderConfig stored_config(const Checkpoint& checkpoint, bool with_head) {
  require_runnable(checkpoint);
  if (!checkpoint.files.contains("config.json")) {
    fail(ErrorKind::not_found, in_quotes(checkpoint.name),
         checkpoint.files.contains("adapter_config.json")
             ? " is an adapter. Name the model that it was trained on, and give this as `adapter`."
             : " has no config.json, so it cannot be run. Name a model folder.");
  }
  auto json = checkpoint.config();
  if (is_moth(checkpoint)) json["model_type"] = "moth";
  auto config = read_decoder_config(json);
  auto& names = config.names;
  fit_names(names, checkpoint.tensors);
  if (!with_head || lacks_head(config, checkpoint)) drop_head(config);
  if (const auto head = names.stored_head + ".weight";
      config.has_head && config.tied_head && checkpoint.tensors.contains(head))
    config.tied_head = is_tied_copy(checkpoint, head, names.stored_prefix + names.table + ".weight");
  return config;
}

}  // namespace tokengraft
