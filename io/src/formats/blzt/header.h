#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// 0x424C5A54, as it is stored.
inline constexpr std::string_view kBlztMagic = "TZLB";

/// The first 96 bytes of a BLZT file, as they are stored.
struct BlztHeader {
  std::int32_t magic, version, step, total_steps;
  std::int32_t n_layers, vocab_size, dim, hidden_dim, n_heads, seq_len;
  float lr, loss;
  std::array<double, 3> timers;
  std::int32_t cum_steps, cum_batches, adam_t;
  std::int32_t kv_heads, head_dim, q_dim;  ///< Padding before version 4, so `read` works them out.

  /// Throws unless the sizes agree with each other and with the file's.
  static BlztHeader read(const Bytes& file, const std::string& what);

  [[nodiscard]] std::int64_t kv_dim() const { return std::int64_t{kv_heads} * head_dim; }
};

static_assert(sizeof(BlztHeader) == 96);

/// Each parameter is stored with Adam's two moments.
inline constexpr int kBlztCopies = 3;

}  // namespace tokengraft
