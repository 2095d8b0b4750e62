#pragma once

#include "tokengraft/core/json.h"

namespace tokengraft {

// A table of nested values gives each object the keys of all its like, with null for those that it did not have, and
// `Dataset.to_json` writes those nulls out. These functions take them away again.

/// Of the object's own members. Any other value stays as it is.
void drop_null_members(OrderedJson& object);

/// Whether messages, as a file has them, show that they came through such a table.
bool has_filler_nulls(const OrderedJson& messages);

/// From the schemas in `tools`, and from the arguments of the calls in normal `messages`. An argument that its schema
/// declares stays. Where no schema speaks for a null, it is dropped only if the record `is_filled`.
void drop_tool_nulls(OrderedJson& messages, OrderedJson& tools, bool is_filled);

}  // namespace tokengraft
