#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "tokengraft/core/json.h"

// What surgery reads of a transformers config.json, whatever the architecture.

namespace tokengraft {

/// The part that describes the text model: the config itself, or a nested one.
OrderedJson::json_pointer text_config_path(const OrderedJson& config);

/// The text model's value for `key`, else the top level's, else null.
OrderedJson text_setting(const OrderedJson& config, const std::string& key);

bool is_vocab_size_key(const std::string& key);

/// Whether a nested config describes another modality, whose ids and sizes are not the text's.
bool is_other_modality(const std::string& key);

/// Whether `key` holds a token's id, or lists of them.
bool is_token_id_key(const std::string& key);

/// Every vocabulary size that the config states for text.
std::set<std::int64_t> stated_vocab_sizes(const OrderedJson& config);

}  // namespace tokengraft
