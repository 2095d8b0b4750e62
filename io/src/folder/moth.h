#pragma once

#include <string_view>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Whether only a moth has a tensor of this name.
inline bool is_moth_tensor(std::string_view name) {
  return name.ends_with("cid_map") || name.ends_with(".attn.w_kv_local.weight");
}

/// For a moth, the refusals of `load_model`, without reading a weight. Any other checkpoint passes.
void require_whole_if_moth(const Checkpoint& checkpoint);

/// A moth's config names no type, and may leave out every key that would tell.
bool is_moth(const Checkpoint& checkpoint);

}  // namespace tokengraft
