#pragma once

#include <memory>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/train/objective.h"
#include "tokengraft/train/open_model.h"
#include "tokengraft/train/trainer.h"

#include "binding.h"

namespace tokengraft::python {

struct LoadedModel {
  OpenModel open;
  LoadOptions options;
  std::optional<Tokenizer> tokenizer;
  Ids end_ids;
};

/// An adapter, with the model that names its tokenizer when it is saved.
struct BoundAdapter {
  std::shared_ptr<Adapter> adapter;
  Checkpoint base;
};

/// From a list of (name, sum, weight, count), where `count` may be None.
std::vector<LossTerm> terms_of(const py::handle& terms);

py::dict dict_of(const StepReport& step);

}  // namespace tokengraft::python
