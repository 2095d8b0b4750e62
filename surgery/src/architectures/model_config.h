#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/io/text_config.h"

// What surgery reads of a transformers config.json, whatever the architecture.

namespace tokengraft {

bool is_vocab_size_key(const std::string& key);

/// Whether a nested config describes another modality, whose ids and sizes are not the text's.
bool is_other_modality(const std::string& key);

/// Whether `key` holds a token's id, or lists of them.
bool is_token_id_key(const std::string& key);

/// Whether `key` holds the id of a role, as "pad_token_id" does.
bool is_role_id_key(const std::string& key);

/// Whether `key` holds runs of ids, which spell words.
bool is_token_sequence_key(const std::string& key);

/// Visits every number that stands for a token in a config or a generation config, with the key that it is under.
void for_each_token_id(OrderedJson& config, const std::function<void(const std::string& key, OrderedJson& id)>& visit);

/// Those of both files, and those that the config leaves to its class's default.
std::vector<std::pair<std::string, std::int64_t>> configured_token_ids(const Checkpoint& checkpoint);

/// Every vocabulary size that the config states for text.
std::set<std::int64_t> stated_vocab_sizes(const OrderedJson& config);

}  // namespace tokengraft
