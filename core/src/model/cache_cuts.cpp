#include "model/cache_cuts.h"

namespace tokengraft {

KvCache fork_cache(const KvCache& cache, ForkedKeys keys) {
  KvCache fork{.text_length = cache.text_length};
  for (const auto& [index, layer] : cache.layers) {
    fork.layers[index] = {layer.mixer ? dynamic_cast<const ForkingCache&>(*layer.mixer).fork(keys) : nullptr,
                          layer.states};
  }
  return fork;
}

}  // namespace tokengraft
