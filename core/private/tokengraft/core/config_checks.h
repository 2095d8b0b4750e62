#pragma once

#include <optional>
#include <string>

#include "tokengraft/core/json.h"

// Two things that a config.json may say beside its family, which decide whether we can run the model.
namespace tokengraft {

/// Whether its `quantization_config` names a way of storing weights that `dequantized` widens.
bool has_widenable_weights(const OrderedJson& config);

/// A model class that its `auto_map` names, unless that is known to compute what transformers' own class does.
std::optional<std::string> own_model_class(const OrderedJson& config);

}  // namespace tokengraft
