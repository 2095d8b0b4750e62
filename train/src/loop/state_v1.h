#pragma once

#include <map>
#include <string>

#include "tokengraft/core/json.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/train/adapter.h"

// Version 1 of the training state numbered its tensors, and walked the model, in orders that are spelled out here.

namespace tokengraft {

/// By today's keys.
Json settings_from_v1(const Json& settings);

/// By today's keys: the settings whose values depended on an order, as version 1 had them for this adapter.
std::map<std::string, std::string> v1_fingerprints(const Adapter& adapter);

/// By today's names. What does not fit `adapter` is left out, for the check of the settings or the shapes to find.
TensorMap tensors_from_v1(TensorMap tensors, const Adapter& adapter);

}  // namespace tokengraft
