#pragma once

#include <string>

#include "tokengraft/io/documents.h"

namespace tokengraft {

/// Messages in transformers' form, from that or from ShareGPT's or OpenAI's older one. Errors name `what`.
OrderedJson normal_messages(OrderedJson messages, const std::string& what, const Columns& columns);

}  // namespace tokengraft
