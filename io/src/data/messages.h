#pragma once

#include <string>

#include "tokengraft/io/documents.h"

namespace tokengraft {

/// Messages in transformers' form, from that or from ShareGPT's or OpenAI's older one. Errors name `what`.
OrderedJson normal_messages(OrderedJson messages, const std::string& what, const Columns& columns, bool is_prompt);

/// Whether `value` is a list, or a string that holds a list of messages, as a table's cell does.
bool is_message_list(const OrderedJson& value, const Columns& columns);

}  // namespace tokengraft
