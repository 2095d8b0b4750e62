#pragma once

#include <string>

#include "tokengraft/io/checkpoint.h"

#include "command.h"

namespace tokengraft::cli {

/// A checkpoint named on the command line, with the flags that say how to open it.
struct ModelFlags {
  std::string source;
  OpenOptions options;

  void declare(Flags& flags, const std::string& name = "MODEL") {
    flags.require(name, &source, "A model folder, a checkpoint file or a Hugging Face name");
    declare_options(flags);
  }
  /// For a command that names its checkpoints in its own way.
  void declare_options(Flags& flags) {
    flags.add("--vocab", &options.blzt.vocab, "For a BLZT file: its vocab.json");
    flags.add("--blzt-variant", &options.blzt.variant, "For a BLZT file: plain, rope or scaled");
    flags.add("--blzt-grouping", &options.blzt.grouping, "For a BLZT file with grouped heads: blocks or cyclic");
  }

  [[nodiscard]] Checkpoint open() const { return Checkpoint::open(source, options); }
};

}  // namespace tokengraft::cli
