#pragma once

#include <optional>
#include <string>

#include "tokengraft/train/embedder.h"

#include "command.h"

namespace tokengraft::cli {

/// How vectors are made small.
struct QuantizeFlags {
  std::optional<std::string> precision;
  std::optional<std::string> calibration;

  void declare(Flags& flags) {
    flags.add("--precision", &precision, "Of the vectors: f32 (default), int8, or binary for a bit a number");
    flags.add(
        "--calibration", &calibration,
        "For int8: vectors in a .npy or .safetensors file, or texts, that give each number's range (default: -1 to 1)");
  }

  /// The calibration is read with the columns of `data`.
  [[nodiscard]] QuantizeOptions options(const DataFiles& data) const {
    return {.precision = precision ? parse_vector_precision(*precision) : VectorPrecision::f32,
            .calibration = calibration ? std::optional(data.beside({*calibration})) : std::nullopt};
  }
};

}  // namespace tokengraft::cli
