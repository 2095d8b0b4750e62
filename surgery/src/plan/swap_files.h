#pragma once

#include <map>
#include <string>

#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/tokenizer_update.h"

namespace tokengraft {

using ChatTemplates = std::map<std::string, ChatTemplateSource>;

/// Every tokenizer file for `base` once it has the tokenizer of `donor`. What describes the tokenizer is the donor's,
/// and what describes the model, such as its longest input, stays.
std::map<std::string, Bytes> swapped_tokenizer_files(const Checkpoint& base, const Checkpoint& donor,
                                                     const TokenizerUpdate& update, const ChatTemplates& templates);

/// Puts each key of `respellings` in the templates to its value, all in one pass.
void respell_templates(ChatTemplates& templates, const std::map<std::string, std::string>& respellings);

}  // namespace tokengraft
