#pragma once

#include "tokengraft/core/trial.h"
#include "tokengraft/train/adapt.h"

namespace tokengraft::cli {

/// Sets `options.tokenizer` to `open(with_weights)`. A donor's weights may be a large download, so they are opened only
/// if the other options have a use for them. `init=auto` can do without.
template <class Open>
void open_tokenizer_donor(AdaptOptions& options, const Open& open) {
  const auto& init = options.extend.init;
  const bool needs_weights = options.draft || init.reads_donor();
  if (!needs_weights && init.is("auto")) options.tokenizer = unless_refused([&] { return open(true); });
  if (!options.tokenizer) options.tokenizer = open(needs_weights);
}

}  // namespace tokengraft::cli
