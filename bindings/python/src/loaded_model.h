#pragma once

#include <memory>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/open_model.h"
#include "tokengraft/train/trainer.h"

#include "binding.h"

namespace tokengraft::python {

struct LoadedModel {
  OpenModel open;  ///< Its adapter is the one that is attached now.
  LoadOptions options;
  std::optional<Tokenizer> tokenizer;
  Ids end_ids;

  static LoadedModel of(const OpenModel& open, const LoadOptions& options);
};

/// An adapter, with the checkpoint that names its tokenizer when it is saved.
struct BoundAdapter {
  std::shared_ptr<Adapter> adapter;
  Checkpoint base;
  std::weak_ptr<LoadedModel> owner;
};

/// From a list of (name, sum, weight, count), where `count` may be None.
std::vector<LossTerm> terms_of(const py::handle& terms);

py::dict dict_of(const StepReport& step);

}  // namespace tokengraft::python
