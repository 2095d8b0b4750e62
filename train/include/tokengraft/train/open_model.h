#pragma once

#include <memory>
#include <optional>

#include "tokengraft/io/load_model.h"
#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

/// A model that is ready to run.
struct OpenModel {
  Checkpoint checkpoint;  ///< The base as `fit_base` left it: take the tokenizer and the end ids from here.
  std::shared_ptr<Decoder> model;
  std::shared_ptr<Adapter> adapter;  ///< Attached to `model`; null if none was given.
};

/// `fit_base`, `load_model` and `load_adapter` in one; with no adapter, `load_model` alone.
OpenModel open_model(const Checkpoint& base, const std::optional<AdapterFiles>& adapter = std::nullopt,
                     const LoadOptions& options = {});

}  // namespace tokengraft
