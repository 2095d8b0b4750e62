#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tokengraft/surgery/row_init.h"
#include "tokengraft/surgery/tables.h"

#include "output_flags.h"

namespace tokengraft {
struct VocabEdit;
}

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

/// What every command that edits a vocabulary accepts, and how it ends.
struct EditFlags {
  OutputFlags output;
  InitOptions init;
  TableFlags tables;
  bool link = false;
  bool dry_run = false;

  void declare(Flags& flags);

  /// Saves `edited`, unless this is a dry run, and reports `edit`.
  [[nodiscard]] Result finish(const VocabEdit& edit, const Checkpoint& edited) const;
};

}  // namespace tokengraft::cli
