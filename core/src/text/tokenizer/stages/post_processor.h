#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft::tokenizing {

/// The special tokens that go around a single text.
struct PostProcessor {
  explicit PostProcessor(const OrderedJson& pipeline);

  std::vector<std::int64_t> before;
  std::vector<std::int64_t> after;
};

}  // namespace tokengraft::tokenizing
