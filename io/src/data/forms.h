#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tokengraft/core/error.h"
#include "tokengraft/io/documents.h"

namespace tokengraft {

class Fields;

/// The one step that brings a record of any form to a Document. In data to learn, no key that bears on the loss is
/// passed over. A prompt has no loss, so its other keys are left unread.
class RecordForms {
 public:
  /// A record that has `only_key` gives that alone.
  RecordForms(Columns columns, bool are_prompts, std::optional<std::string> only_key = std::nullopt)
      : columns_(std::move(columns)), are_prompts_(are_prompts), only_key_(std::move(only_key)) {}

  [[nodiscard]] bool are_prompts() const { return are_prompts_; }
  /// Whether a table with these columns holds a known form.
  [[nodiscard]] bool names_a_form(const std::vector<std::string>& names) const;
  /// Whether the user named that column.
  [[nodiscard]] bool is_chosen(const std::string& name) const;
  /// Whether `documents_of` looks at that column at all.
  [[nodiscard]] bool reads(const std::string& name) const;

  /// One for a prompt. Else none for a record of weight 0, and several for ids that were packed. Errors name `what`.
  std::vector<Document> documents_of(OrderedJson value, const std::string& what);

  /// For a record or a table that has only these keys.
  [[noreturn]] void refuse_unknown(const std::vector<std::string>& names, const std::string& what) const;

  /// Throws if the user named a column that no record so far has.
  void require_columns_found() const;
  /// How many records were left out for their label.
  [[nodiscard]] std::int64_t rejected() const { return rejected_; }

 private:
  bool take_label(Fields& record, std::string_view form);

  Columns columns_;
  bool are_prompts_;
  std::optional<std::string> only_key_;
  std::set<std::string> found_;
  std::int64_t rejected_ = 0;
  bool saw_label_zero_ = false;
  bool saw_class_ = false;
};

/// What `RecordForms::refuse_unknown` throws, for a reader that has better advice.
struct UnknownForm : Error {
  UnknownForm(const std::string& message, std::string where, std::string found)
      : Error(ErrorKind::damaged, message), place(std::move(where)), keys(std::move(found)) {}

  std::string place;
  std::string keys;
};

}  // namespace tokengraft
