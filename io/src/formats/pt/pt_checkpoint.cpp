#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/pt.h"

#include "folder/moth.h"
#include "formats/open.h"

namespace tokengraft {
namespace {

const PtValue* find_dict(const PtValue* parent, std::string_view key) {
  const PtValue* found = parent == nullptr ? nullptr : parent->find(key);
  return found != nullptr && found->get_if<PtValue::Dict>() != nullptr ? found : nullptr;
}

/// Many trainers save a "model" and a "config", so the tensors' names decide.
bool is_moth_state(const PtValue& model) {
  return std::ranges::any_of(*model.get_if<PtValue::Dict>(),
                             [](const auto& entry) { return is_moth_tensor(entry.first); });
}

/// `torch.compile` wraps a module, which puts a prefix on all its names.
TensorMap without_compile_prefix(TensorMap tensors) {
  constexpr std::string_view kPrefix = "_orig_mod.";
  if (!std::ranges::all_of(tensors, [&](const auto& entry) { return entry.first.starts_with(kPrefix); }))
    return tensors;
  TensorMap renamed;
  for (auto& [name, tensor] : tensors) renamed.emplace(name.substr(kPrefix.size()), std::move(tensor));
  return renamed;
}

}  // namespace

Checkpoint open_pt_checkpoint(const std::filesystem::path& path) {
  const PtValue root = open_pt(path);
  if (root.get_if<PtValue::Opaque>() != nullptr) {
    fail(ErrorKind::unsupported, path, " holds ", root.description(),
         ", not tensors. If that is a module, save its state_dict() instead.");
  }
  const PtValue* model = find_dict(&root, "model");
  const PtValue* config = find_dict(&root, "config");
  if (config == nullptr) config = find_dict(find_dict(&root, "meta"), "config");
  if (model == nullptr || config == nullptr || !is_moth_state(*model)) {
    return {.format = "pt", .tensors = flatten_tensors(root)};
  }

  Checkpoint snapshot{.format = "pt", .tensors = without_compile_prefix(flatten_tensors(*model))};
  snapshot.set_config(plain_json(*config));
  if (const auto tokenizer = path.parent_path() / "tokenizer.json"; std::filesystem::exists(tokenizer)) {
    snapshot.files["tokenizer.json"] = Bytes::of_file(tokenizer);
    snapshot.other_sources.push_back(tokenizer);
  }
  return snapshot;
}

}  // namespace tokengraft
