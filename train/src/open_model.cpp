#include "tokengraft/train/open_model.h"

namespace tokengraft {

OpenModel open_model(const Checkpoint& base, const std::optional<AdapterFiles>& adapter, const LoadOptions& options) {
  OpenModel opened{adapter ? fit_base(base, *adapter) : base};
  opened.model = load_model(opened.checkpoint, options);
  if (adapter) opened.adapter = load_adapter(opened.model, *adapter);
  return opened;
}

}  // namespace tokengraft
