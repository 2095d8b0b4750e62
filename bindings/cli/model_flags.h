#pragma once

#include <string>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/stock_architecture.h"

#include "command.h"

namespace tokengraft::cli {

/// A checkpoint named on the command line, with the flags that say how to open it.
struct ModelFlags {
  std::string source;
  OpenOptions options;
  bool stock_architecture = false;

  void declare(Flags& flags, const std::string& name = "MODEL") {
    flags.require(name, &source, "A model folder, a checkpoint file or a Hugging Face name");
    declare_options(flags);
  }
  /// For a command that names its checkpoints in its own way.
  void declare_options(Flags& flags) {
    flags.add("--stock-architecture", &stock_architecture,
              "Ignore the model code that the config's auto_map names, here and in what is written");
    flags.add("--vocab", &options.blzt.vocab, "For a BLZT file: its vocab.json");
    flags.add("--blzt-variant", &options.blzt.variant, "For a BLZT file: plain, rope or scaled");
    flags.add("--blzt-grouping", &options.blzt.grouping, "For a BLZT file with grouped heads: blocks or cyclic");
  }

  [[nodiscard]] Checkpoint open() const {
    auto checkpoint = Checkpoint::open(source, options);
    return stock_architecture ? with_stock_architecture(std::move(checkpoint)) : checkpoint;
  }
};

}  // namespace tokengraft::cli
