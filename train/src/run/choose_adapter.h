#pragma once

#include <filesystem>
#include <memory>

#include "tokengraft/train/train.h"

namespace tokengraft {

bool names_rows(const TrainOptions& options);
bool names_something(const TrainOptions& options);

/// Throws if the options name a part that `start_from` holds already.
void require_distinct_parts(const TrainOptions& options);

/// Attaches what the options name, and what `start_from` holds. `folder` is the run's.
std::shared_ptr<Adapter> choose_adapter(const std::shared_ptr<Decoder>& model, const Checkpoint& base,
                                        const std::filesystem::path& folder, const TrainOptions& options);

}  // namespace tokengraft
