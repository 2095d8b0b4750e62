#pragma once

#include <string>

#include "tokengraft/io/documents.h"

#include "data/record_keys.h"

namespace tokengraft {

/// The key of ours that a column stands for, if `columns` maps it.
const std::string* mapped_key(const std::string& name, const Columns& columns);

/// The record with our keys for its columns, which `found` gains.
/// Once the user has chosen columns, the keys of other forms are theirs to leave.
OrderedJson renamed(OrderedJson record, const Columns& columns, Keys& found);

}  // namespace tokengraft
