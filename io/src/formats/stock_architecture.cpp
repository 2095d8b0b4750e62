#include "tokengraft/io/stock_architecture.h"

namespace tokengraft {

Checkpoint with_stock_architecture(Checkpoint checkpoint) {
  auto config = checkpoint.config();
  const auto classes = config.value("auto_map", OrderedJson());
  if (!classes.is_object()) return checkpoint;
  for (const auto& item : classes.items()) {
    if (item.key().starts_with("AutoModel") || item.key() == "AutoConfig") config["auto_map"].erase(item.key());
  }
  if (config["auto_map"].empty()) config.erase("auto_map");
  checkpoint.set_config(config);
  return checkpoint;
}

}  // namespace tokengraft
