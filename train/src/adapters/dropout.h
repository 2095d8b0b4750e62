#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// Where one mask comes from. With a pass's seed, each `stream` has its own mask, so the pass can be run again. Without
/// one, masks come from the default generator.
struct DropoutDraw {
  std::optional<std::uint64_t> seed;
  std::uint64_t stream = 0;
};

/// Bool, of the input's shape: true where dropout keeps an element.
at::Tensor kept_mask(const at::Tensor& input, double probability, const DropoutDraw& draw);

/// Dropout applies while gradients are recorded. A pass with a seed trains too, even where it is run without a graph.
bool drops(double probability, std::optional<std::uint64_t> seed);

/// `input` after dropout, if that applies.
at::Tensor dropped(const at::Tensor& input, double probability, const DropoutDraw& draw);

}  // namespace tokengraft
