#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"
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

/// All that planning an edit needs to know of a model. Fill one in yourself for a model in memory.
struct Vocabulary {
  std::int64_t rows = 0;  ///< Of the input table.
  std::optional<TokenizerSpec> tokenizer;
  std::map<std::string, std::string> roles;  ///< "eos" to its token, and so on.
  TableHints hints;

  // What else `of` finds.
  std::optional<std::map<std::string, Bytes>> tokenizer_files;
  OrderedJson class_stages;                  ///< See `stages_of_tokenizer_class`.
  std::vector<std::int64_t> configured_ids;  ///< Those that the configs name.
  std::optional<std::int64_t> tail;          ///< New tokens must come before this id, and it and all after it move up.

  bool lower_case = false;           ///< A pipeline puts text in lower case before the tokenizer.
  std::string binding_class;         ///< See `binding_tokenizer_class`.
  std::optional<Checkpoint> model;   ///< Where it is stored, so that new rows can be tried on it.
  std::vector<std::string> prompts;  ///< What a pipeline may put before a text.

  static Vocabulary of(const Checkpoint& checkpoint, const TableHints& hints = {});

  /// `spec`, with what the pipeline does before it.
  [[nodiscard]] TokenizerSpec as_run(TokenizerSpec spec) const;

  /// The rows that belong to tokens. Any after them are padding.
  [[nodiscard]] std::int64_t token_rows() const;

  /// The id of a token that has a row, as the vocabulary spells it ("Ġthe") or as text (" the"). Throws if there is
  /// none.
  [[nodiscard]] std::int64_t id_of(const std::string& token) const;
};

}  // namespace tokengraft
