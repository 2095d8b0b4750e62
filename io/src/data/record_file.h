#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "tokengraft/io/documents.h"
#include "tokengraft/io/text_input.h"

#include "data/forms.h"

namespace tokengraft {

struct Record {
  OrderedJson value;
  std::int64_t line = 0;
};

/// A container of records, which knows nothing of their forms.
class RecordFile {
 public:
  virtual ~RecordFile() = default;
  virtual std::optional<Record> next() = 0;
  [[nodiscard]] virtual std::string place(std::int64_t line) const = 0;
  [[nodiscard]] virtual double progress() const = 0;
};

/// One whose records are text.
class TextRecords : public RecordFile {
 public:
  explicit TextRecords(TextInput input) : input_(std::move(input)) {}
  [[nodiscard]] std::string place(std::int64_t line) const override { return input_.place(line); }
  [[nodiscard]] double progress() const override { return input_.progress(); }

 protected:
  TextInput input_;
};

/// The suffix of a file's name in lower case, before any that says it is compressed.
std::string data_ending(const std::filesystem::path& path);

/// JSON Lines, a JSON array, or objects that span lines.
bool starts_like_json(TextInput& input);
std::unique_ptr<RecordFile> open_json_records(TextInput input);

/// CSV or TSV, under a row that names the columns.
bool starts_like_table(TextInput& input, const RecordForms& forms);
std::unique_ptr<RecordFile> open_table_records(TextInput input, const RecordForms& forms);

/// From a file's first eight bytes.
bool starts_like_parquet(std::string_view start);
bool starts_like_arrow(std::string_view start);

/// Null unless the file is Parquet or Arrow.
std::unique_ptr<RecordFile> open_arrow_records(const std::filesystem::path& path, const RecordForms& forms);

}  // namespace tokengraft
