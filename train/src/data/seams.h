#pragma once

#include <vector>

#include "tokengraft/core/tokenizer.h"

namespace tokengraft {

/// Of two cuts of a text: the numbers of old and of new tokens that cover the same part of it.
struct Seam {
  std::size_t old_count = 0;
  std::size_t new_count = 0;
};

/// The first seam is at the start. Tokens whose spans overlap have none between them.
std::vector<Seam> find_seams(const std::vector<TextSpan>& before, const std::vector<TextSpan>& after);

}  // namespace tokengraft
