#pragma once

#include <string>

#include "tokengraft/io/checkpoint.h"

#include "command.h"

namespace tokengraft::cli {

struct OutputFlags {
  std::string path;
  bool force = false;
  bool no_sync = false;

  void declare(Flags& flags, const std::string& help, bool required = true) {
    flags.all.push_back({"-o,--output", &path, help, required});
    flags.add("--force", &force, "Replace the output if it exists");
    flags.add("--no-sync", &no_sync, "Skip the final flush to disk, as cp does");
  }

  [[nodiscard]] WriteOptions write_options() const { return {.force = force, .sync = !no_sync}; }
  [[nodiscard]] SaveOptions save_options() const { return {.force = force, .sync = !no_sync}; }
};

}  // namespace tokengraft::cli
