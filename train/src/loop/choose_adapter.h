#pragma once

#include <filesystem>
#include <memory>

#include "tokengraft/train/train.h"

namespace tokengraft {

/// Throws unless the options name something to train, and nothing that `start_from` holds already.
void require_something_named(const TrainOptions& options);

/// Attaches what the options name, and what `start_from` holds. `folder` is the run's.
std::shared_ptr<Adapter> choose_adapter(const std::shared_ptr<Decoder>& model, const Checkpoint& base,
                                        const std::filesystem::path& folder, const TrainOptions& options);

}  // namespace tokengraft
