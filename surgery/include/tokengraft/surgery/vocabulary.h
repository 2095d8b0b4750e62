#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/surgery/tables.h"

namespace tokengraft {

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

  bool lower_case = false;          ///< A pipeline puts text in lower case before the tokenizer.
  std::string binding_class;        ///< See `binding_tokenizer_class`.
  std::optional<Checkpoint> model;  ///< Where it is stored, so that new rows can be tried on it.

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
