#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

enum class TableRole : std::uint8_t {
  input,           ///< Token embeddings.
  head,            ///< The output projection.
  bias,            ///< One number a token.
  other,           ///< Any other tensor with a slice for each token.
  compressed_ids,  ///< Engram's id map.
};

/// A tensor with a slice for each id along `axis`.
struct Table {
  std::string name;
  TableRole role = TableRole::other;
  std::int64_t axis = 0;
};

/// What the user knows of tensors whose names we do not.
struct TableHints {
  std::string input;  ///< The name of the input table.
  /// A tensor's name, in which * matches anything, to its vocabulary axis, or to nothing if it has none.
  std::map<std::string, std::optional<std::int64_t>> axes;
};

struct VocabTables {
  std::int64_t rows = 0;
  std::vector<Table> all;  ///< The main input table is first.

  [[nodiscard]] const Table& input() const { return all.front(); }
  /// The first with that role; null if there is none.
  [[nodiscard]] const Table* find(TableRole role) const;
};

/// Finds every tensor that has a vocabulary axis, from names, shapes and the config. Refuses a quantised table, and
/// an unknown tensor whose size only the vocabulary explains.
VocabTables find_tables(const Checkpoint& checkpoint, const TableHints& hints = {});

/// The main input table alone, for callers who only read it.
Table find_input_table(const Checkpoint& checkpoint, const TableHints& hints = {});

/// Whether two tables are stored copies of one: equal, and not a head and a table that the config calls untied.
bool are_tied(const Checkpoint& checkpoint, const Table& a, const Table& b);

}  // namespace tokengraft
