#include "config/families.h"

namespace tokengraft {

// BLZT's other variants open as Llama itself.
DecoderConfig read_plain_blzt(const ConfigFields& fields) {
  auto config = read_llama(fields);
  for (auto& layer : config.layers) layer.attention().rope.reset();
  return config;
}

}  // namespace tokengraft
