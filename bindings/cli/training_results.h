#pragma once

#include <string>

#include "tokengraft/train/adapt.h"

// What `train` and `adapt` print, with --json and without.
namespace tokengraft::cli {

Json json_of(const TrainResult& result);
std::string text_of(const TrainResult& result);

/// "token accuracy" for "token_accuracy".
std::string in_words(std::string score);

Json json_of(const TrainingPreview& preview);
std::string text_of(const TrainingPreview& preview);

Json json_of(const AdaptResult& result);

}  // namespace tokengraft::cli
