#include "tokengraft/train/open_model.h"

#include "tokengraft/core/error.h"

namespace tokengraft {

std::optional<LlopaOptions> LlopaChoice::applied_to(std::optional<LlopaOptions> stored) const {
  if (!stored && !lower_k) {
    if (system_prefill) fail(ErrorKind::usage, "--system-prefill needs --lower-k.");
    return std::nullopt;
  }
  auto options = std::move(stored).value_or(LlopaOptions());
  if (lower_k && options.lower_k && lower_k != options.lower_k)
    warn(concat("The adapter was trained with lower_k ", *options.lower_k, ", and now runs with ", *lower_k, "."));
  if (lower_k) options.lower_k = lower_k;
  options.system_prefill = system_prefill.value_or(options.system_prefill);
  return options;
}

OpenModel open_model(const Checkpoint& base, const std::optional<AdapterFiles>& adapter, const LoadOptions& options,
                     const LlopaChoice& llopa) {
  const auto pass = llopa.applied_to(adapter ? adapter->llopa : std::nullopt);
  OpenModel opened{adapter ? fit_base(base, *adapter) : base};
  opened.model = load_model(opened.checkpoint, options);
  if (auto files = adapter) {
    files->llopa = pass;
    opened.adapter = load_adapter(opened.model, *files, opened.checkpoint, options);
  } else if (pass) {
    install_llopa(*opened.model, std::make_shared<Llopa>(*opened.model, *pass));
  }
  return opened;
}

}  // namespace tokengraft
