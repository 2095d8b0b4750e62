#include "tokengraft/train/open_model.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/own_part.h"

namespace tokengraft {

std::optional<LlopaOptions> LlopaChoice::applied_to(std::optional<LlopaOptions> stored) const {
  if (!stored && !lower_k) {
    if (system_prefill) fail(ErrorKind::usage, "`system_prefill` needs `lower_k`.");
    return std::nullopt;
  }
  auto options = std::move(stored).value_or(LlopaOptions());
  if (lower_k && options.lower_k && lower_k != options.lower_k)
    warn(concat("The adapter was trained with lower_k ", *options.lower_k, ", and now runs with ", *lower_k, "."));
  if (lower_k) options.lower_k = lower_k;
  options.system_prefill = system_prefill.value_or(options.system_prefill);
  return options;
}

std::pair<Checkpoint, std::optional<AdapterFiles>> fit_with_own_part(const Checkpoint& base,
                                                                     std::optional<AdapterFiles> adapter) {
  if (!has_own_adapter(base)) return {adapter ? fit_base(base, *adapter) : base, adapter};
  const OwnPartFolder folder(base);
  auto own = AdapterFiles::open(folder.path());
  // They are read now, as the folder may be a temporary one.
  for (auto& file : own.tokenizer_files) file.second = Bytes::of_text(file.second.text());
  auto bare = base;
  std::erase_if(bare.files, [](const auto& file) { return file.first.starts_with(concat(kOwnAdapterFolder, '/')); });
  if (!adapter || adapter->path == own.path) return {bare, own};
  bare = fit_base(bare, *adapter);
  if (!adapter->engram) adapter->engram = own.engram;
  if (!adapter->llopa) adapter->llopa = own.llopa;
  if (!adapter->has_rows_or_lora()) std::tie(adapter->config, adapter->tensors) = std::tie(own.config, own.tensors);
  return {bare, adapter};
}

OpenModel open_model(const Checkpoint& base, const std::optional<AdapterFiles>& given, const LoadOptions& options,
                     const LlopaChoice& llopa) {
  const auto [fitted, adapter] = fit_with_own_part(base, given);
  const auto pass = llopa.applied_to(adapter ? adapter->llopa : std::nullopt);
  OpenModel opened{fitted};

  auto load = options;
  if (adapter && load.weights == Quantization::none) load.weights = adapter->record.weights;
  opened.model = load_model(opened.checkpoint, load);
  if (auto files = adapter) {
    files->llopa = pass;
    opened.adapter = load_adapter(opened.model, *files, opened.checkpoint, options);
  } else if (pass) {
    install_llopa(*opened.model, std::make_shared<Llopa>(*opened.model, *pass));
  }
  return opened;
}

}  // namespace tokengraft
