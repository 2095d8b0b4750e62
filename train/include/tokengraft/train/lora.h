#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tokengraft {

/// A low-rank update of linear layers: y = W x + scale * B A dropout(x).
struct Lora {
  std::int64_t rank = 16;
  std::optional<double> alpha;  ///< Twice the rank if unset.
  double dropout = 0;           ///< Applies in training mode, while gradients are recorded.
  /// As PEFT's list: a module's whole name, or its ending after a dot ("q_proj", "attn.c_proj").
  /// With none, every linear layer but the head. Experts take LoRA only if named: "gate_up_proj", "down_proj", or
  /// "experts" for both.
  std::vector<std::string> targets;
  bool rank_stabilized = false;  ///< rsLoRA.

  [[nodiscard]] double alpha_or_default() const { return alpha.value_or(2 * static_cast<double>(rank)); }

  /// alpha / rank, or alpha / sqrt(rank) if rank-stabilised.
  [[nodiscard]] double scale() const;
};

}  // namespace tokengraft
