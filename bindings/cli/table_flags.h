#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tokengraft/surgery/vocabulary.h"

#include "command.h"

namespace tokengraft::cli {

/// Splits the value of `flag` at its first "=".
std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& value);

/// For tensors whose names are not recognised.
struct TableFlags {
  std::string table;
  std::vector<std::string> axes;

  void declare(Flags& flags);
  [[nodiscard]] TableHints hints() const;
};

}  // namespace tokengraft::cli
