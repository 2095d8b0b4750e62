#pragma once

#include <optional>
#include <string>

#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

struct KnownName {
  TableRole role;
  std::int64_t axis;
  int rank;  ///< Of several input tables, the lowest is the main one.
};

/// What a tensor of this name is, if its size along the axis is the vocabulary's.
std::optional<KnownName> look_up_table_name(const std::string& name);

/// Whether the name is that of a table's packed values, scales or zero points.
bool is_quantised_table_part(const std::string& name);

/// Whether the name has a layer's number in it.
bool is_in_layer(const std::string& name);

}  // namespace tokengraft
