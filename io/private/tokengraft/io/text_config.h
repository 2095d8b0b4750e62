#pragma once

#include <optional>
#include <string>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Where a config keeps its text model's settings: itself, unless that model is a part of a larger one.
OrderedJson::json_pointer text_config_path(const OrderedJson& config);

/// The text model's value for `key`, else the whole model's; null if neither has one.
OrderedJson text_setting(const OrderedJson& config, const std::string& key);

/// Whether a config ties the head to the input table: as it says, or by the default of a family that we run.
std::optional<bool> config_ties_head(const OrderedJson& config);

/// Whether the stored `head` is only a copy of `table`: the config does not call them untied, and they are equal.
/// transformers, too, keeps apart two that are stored with different values.
bool is_tied_copy(const Checkpoint& checkpoint, const std::string& head, const std::string& table);

}  // namespace tokengraft
