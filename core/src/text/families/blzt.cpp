#include "text/families/families.h"

namespace tokengraft {

// BLZT's other variants open as Llama itself.
DecoderConfig read_plain_blzt(const ConfigFields& fields) {
  auto config = read_llama(fields);
  config.position = PositionKind::none;
  return config;
}

}  // namespace tokengraft
