#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace tokengraft {

/// What one layer's mixer remembers. Each kind of mixer has its own.
class MixerCache {
 public:
  virtual ~MixerCache() = default;

  /// Without spare capacity.
  [[nodiscard]] virtual std::int64_t bytes() const = 0;
};

/// What a decoder remembers of one document. Layers count their own tokens, so upper layers may have seen fewer.
struct KvCache {
  struct Layer {
    std::unique_ptr<MixerCache> mixer;
    std::map<std::string, std::any> states;  ///< Of the layer's additions, by name.
  };

  std::map<std::int64_t, Layer> layers;

  /// Set it before reading a text in parts, for a model whose RoPE depends on the text's length.
  std::int64_t text_length = 0;

  /// Of all the mixers' caches.
  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = 0;
    for (const auto& [index, layer] : layers) total += layer.mixer ? layer.mixer->bytes() : 0;
    return total;
  }
};

/// One for each document of a pass, or none.
using Caches = std::span<KvCache* const>;

}  // namespace tokengraft
