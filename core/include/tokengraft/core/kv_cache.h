#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <string>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// Each [tokens, kv_heads, head_dim].
struct KeysValues {
  at::Tensor keys;
  at::Tensor values;
};

/// The keys and values that one layer has seen: all of them, or the last few in a ring.
class KeyStore {
 public:
  KeyStore() = default;
  KeyStore(KeyStore&&) = default;  // A copy would share its tensors, and write over the original's.
  KeyStore& operator=(KeyStore&&) = default;

  /// Keeps the last `window` tokens; 0 keeps all. Every call must give the same window.
  void append(const KeysValues& added, std::int64_t window);

  /// What is kept, oldest first. Valid until the next `append`.
  [[nodiscard]] KeysValues in_order() const;

  /// What is kept, as it lies in the ring: never a copy.
  [[nodiscard]] KeysValues in_any_order() const;

  [[nodiscard]] std::int64_t size() const { return kept_; }
  [[nodiscard]] std::int64_t bytes() const;

 private:
  void reserve(const at::Tensor& like, std::int64_t tokens, std::int64_t window);

  KeysValues slots_;
  std::int64_t seen_ = 0;
  std::int64_t kept_ = 0;
};

/// What a decoder remembers of one document. Layers count their own tokens, so upper layers may have seen fewer.
struct KvCache {
  struct Layer {
    KeyStore own;
    KeyStore shared;                         ///< Only in a layer that projects shared keys.
    std::map<std::string, std::any> states;  ///< Of the layer's additions, by name.
  };
  std::map<std::int64_t, Layer> layers;

  /// Of the keys and values kept, without spare capacity.
  [[nodiscard]] std::int64_t bytes() const;
};

}  // namespace tokengraft
