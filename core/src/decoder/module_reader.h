#pragma once

#include <string>
#include <vector>

#include "tokengraft/core/decoder.h"

#include "decoder/token_ops.h"

namespace tokengraft {

/// Reads the modules that ModuleNames lists under one scope: "" or "layers.3.".
struct ModuleReader {
  const DecoderConfig& config;
  const WeightReader& read;
  at::ScalarType dtype;
  std::string scope;

  /// A matrix stored as [rows, columns].
  [[nodiscard]] Projection table(const std::string& name, std::int64_t rows, std::int64_t columns) const;

  /// One of a layer's matrices, which the family may store transposed.
  [[nodiscard]] Projection projection(const std::string& name, std::int64_t out, std::int64_t in, bool bias) const;

  /// Registers its tensors with `owner`, under `role`.
  [[nodiscard]] Norm norm(const std::string& name, std::int64_t width, torch::nn::Module& owner,
                          const std::string& role) const;

 private:
  [[nodiscard]] std::string stored_name(const std::string& name, const char* ending) const;
};

}  // namespace tokengraft
