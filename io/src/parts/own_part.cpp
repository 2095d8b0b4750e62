#include "tokengraft/io/own_part.h"

#include <cstdlib>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/io/tri_info.h"

#include "bytes/closed_file.h"
#include "bytes/system_error.h"

namespace tokengraft {
namespace {

/// By their names within the subfolder.
std::map<std::string, Bytes> own_files(const Checkpoint& checkpoint) {
  const auto prefix = concat(kOwnAdapterFolder, '/');
  std::map<std::string, Bytes> files;
  for (const auto& [name, content] : checkpoint.files) {
    if (name.starts_with(prefix)) files[name.substr(prefix.size())] = content;
  }
  return files;
}

LlopaOptions own_llopa(const std::filesystem::path& folder) {
  const auto info = TriInfo::read(folder / kTriInfoFile);
  LlopaOptions options{info.lower_k, info.system_prefill.value_or(SystemPrefill::full)};
  const auto file = folder / "llopa_specials.pt";
  if (info.files ? !info.files->contains(file.filename()) : !std::filesystem::exists(file)) return options;
  if (!info.files) fail(ErrorKind::unsupported, file, " is another program's. Run it as an adapter, with open_model.");
  const auto what = concat(file);
  const auto content = open_pt(file);
  for (const auto& layer : content.at("tensors", what).as<PtValue::List>(what))
    options.specials.push_back(layer.as<LazyTensor>(what).load());
  return options;
}

void freeze_part(const torch::nn::Module& part) {
  for (const auto& parameter : part.parameters()) parameter.set_requires_grad(false);
}

}  // namespace

OwnPartFolder::OwnPartFolder(const Checkpoint& checkpoint) {
  const auto files = own_files(checkpoint);
  const auto& extents = files.at(files.contains(kEngramFile) ? kEngramFile : kTriInfoFile).extents();
  if (const auto* stored =
          extents.size() == 1 ? dynamic_cast<const ClosedFile*>(extents.front().source.get()) : nullptr) {
    path_ = stored->path().parent_path();
    return;
  }
  auto name = (std::filesystem::temp_directory_path() / "tokengraft-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) fail_system("create", name);
  path_ = name;
  is_temporary_ = true;
  std::vector<PlannedFile> planned;
  planned.reserve(files.size());
  for (const auto& [file, content] : files) planned.push_back({path_ / file, content});
  try {
    write_files(planned, {.sync = false});
  } catch (...) {
    remove_temporary();
    throw;
  }
}

OwnPartFolder::~OwnPartFolder() { remove_temporary(); }

void OwnPartFolder::remove_temporary() const noexcept {
  std::error_code left_behind;
  if (is_temporary_) std::filesystem::remove_all(path_, left_behind);
}

void install_own_part(Decoder& model, const Checkpoint& checkpoint, const LoadOptions& options) {
  auto files = own_files(checkpoint);
  if (files.contains("adapter_config.json") || files.contains("lora/adapter_config.json") ||
      files.contains("embeddings.pt")) {
    fail(ErrorKind::unsupported, in_quotes(checkpoint.name), " keeps LoRA or token rows in its folder '",
         kOwnAdapterFolder, "', which only an adapter runs. Load it with open_model.");
  }
  const OwnPartFolder folder(checkpoint);
  if (files.contains(kTriInfoFile)) {
    const auto llopa = std::make_shared<Llopa>(model, own_llopa(folder.path()));
    freeze_part(*llopa);
    install_llopa(model, llopa);
  }
  if (!files.contains(kEngramFile)) return;
  std::erase_if(files, [](const auto& file) { return !is_tokenizer_file(file.first); });
  for (const auto& [layer, engram] :
       load_engrams(open_safetensors(folder.path() / kEngramFile), files, model, checkpoint, options)) {
    freeze_part(*engram);
    install_engram(model, layer, engram);
  }
}

}  // namespace tokengraft
