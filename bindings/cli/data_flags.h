#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/documents.h"

#include "command.h"

namespace tokengraft::cli {

/// Data files named on the command line, and how to read their records.
struct DataFlags {
  std::vector<std::string> paths;
  std::string columns;

  void declare(Flags& flags, const std::string& name, const std::string& what, bool required = true) {
    flags.all.push_back(
        {name, &paths, what + ": plain text or records, in a file or a folder of shards; repeats", required});
    declare_columns(flags);
  }

  void declare_columns(Flags& flags) {
    flags.add_list("--columns", &columns, "Our keys, then the records', as in prompt=question,completion=answer");
  }

  [[nodiscard]] DataFiles files() const {
    return {std::vector<std::filesystem::path>(paths.begin(), paths.end()), parse_columns(columns)};
  }
};

}  // namespace tokengraft::cli
