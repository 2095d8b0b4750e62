#pragma once

#include <string>

#include "tokengraft/train/train.h"

// What `train` prints, with --json and without.
namespace tokengraft::cli {

Json json_of(const TrainResult& result);
std::string text_of(const TrainResult& result);

Json json_of(const TrainingPreview& preview);
std::string text_of(const TrainingPreview& preview);

}  // namespace tokengraft::cli
