#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// Our keys, to what the data calls them: {"prompt", "question"}. A key that is given no name is left unread.
using Columns = std::map<std::string, std::string>;

/// Reads "prompt=question,completion=answer".
Columns parse_columns(std::string_view list);

/// The notes that were given on some data, so that reading it again does not repeat them.
using GivenNotes = std::shared_ptr<std::set<std::string>>;

/// Data to read. One path converts to it.
struct DataFiles {
  std::vector<std::filesystem::path> paths;  ///< Files, pipes, and folders of shards.
  Columns columns;
  std::shared_ptr<const std::vector<OrderedJson>> records;  ///< In memory. They are one more source, after the paths.
  /// Each record is an input and gives one document. It needs no answer, and keys that bear on a loss are left unread.
  bool are_prompts = false;
  /// A record of {"prompt", "chosen", "rejected"} gives two documents, in that order. Otherwise it is an error.
  bool may_hold_preferences = false;
  bool must_have_columns = true;  ///< It is an error if no record has one of `columns`.
  GivenNotes notes = std::make_shared<std::set<std::string>>();

  /// Records in any form that a line of JSON Lines may have.
  static DataFiles of_records(std::vector<OrderedJson> list, Columns names = {});

  DataFiles(std::vector<std::filesystem::path> files, Columns names = {})
      : paths(std::move(files)), columns(std::move(names)) {}
  template <std::convertible_to<std::filesystem::path> Path>
  DataFiles(const Path& file) : paths{std::filesystem::path(file)} {}

  /// Other data of the same run, such as that to judge by. It is read with our `columns` where it has them.
  [[nodiscard]] DataFiles beside(std::vector<std::filesystem::path> files) const;

  [[nodiscard]] std::size_t source_count() const { return paths.size() + (records ? 1 : 0); }

  /// For messages.
  [[nodiscard]] std::string source_name(std::size_t source) const;
};

/// An `instruction` is a chat of one exchange where the model has a template, and a `completion` where it has none.
enum class DocumentForm : std::uint8_t { plain_text, text, completion, instruction, messages, input_ids, pair };

/// A record in its one normal form, or a piece of a plain file's one document.
struct Document {
  DocumentForm form = DocumentForm::plain_text;
  std::int64_t line = 0;  ///< Or row: where it starts, from 1.
  std::string prompt;     ///< Or a pair's anchor.
  std::string text;       ///< The text, the completion, or a pair's positive.
  /// With transformers' roles and keys. An assistant's message that is not to be learned has "weight": 0.
  OrderedJson messages;
  OrderedJson variables;  ///< Null, or what else the chat template is to see, as "tools".
  std::vector<std::int64_t> ids;
  std::vector<bool> scored;            ///< For each of `ids`, if the record says which count.
  bool last = false;                   ///< Of the pieces of a plain file.
  bool is_bare_list = false;           ///< Messages that `parse_document` found with no record around them.
  bool is_line = false;                ///< A LineReader took this text from a plain file.
  std::vector<std::string> negatives;  ///< Of a pair.
  bool is_preference = false;          ///< It is one of the two answers of such a record.
  bool is_translation = false;  ///< It is a pair whose anchor is a "translation", and whose positive its "source".
  std::optional<double> score;  ///< Of a scored pair.
};

/// One record, or a bare list of messages, from its JSON. Errors name `what`.
Document parse_document(std::string_view text, const std::string& what, const Columns& columns = {});

/// Streams the documents of data in any container and form: see docs/data.md. Errors name the file, and the line or
/// row.
class DocumentReader {
 public:
  /// A record that has `key` gives that alone.
  explicit DocumentReader(DataFiles data, std::optional<std::string> key = std::nullopt);
  DocumentReader(DocumentReader&&) noexcept;
  DocumentReader& operator=(DocumentReader&&) noexcept;
  ~DocumentReader();

  /// Plain text comes in pieces of about 64 KiB, cut between characters.
  std::optional<Document> next();

  /// Which of the sources the last document came from.
  [[nodiscard]] std::size_t source() const;

  /// How much of the data `next` has given, less the last `unused_bytes`: from 0 to 1. Always 0 for a pipe.
  [[nodiscard]] double progress(std::size_t unused_bytes = 0) const;

  /// "'data.jsonl' line 3" or "'data.parquet' row 3", in the file of the last document.
  [[nodiscard]] std::string place(std::int64_t line) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A DocumentReader that gives each line of plain text as a record of text, blank lines too, but for those that end a
/// file.
class LineReader {
 public:
  explicit LineReader(DataFiles data, std::optional<std::string> key = std::nullopt)
      : documents_(std::move(data), std::move(key)) {}

  std::optional<Document> next();

  [[nodiscard]] std::size_t source() const { return documents_.source(); }
  [[nodiscard]] double progress() const { return documents_.progress(held_.size() - start_); }
  [[nodiscard]] std::string place(std::int64_t line) const { return documents_.place(line); }

 private:
  DocumentReader documents_;
  std::string held_;
  std::size_t start_ = 0;  ///< Of what is still to give, in `held_`.
  std::size_t end_ = 0;    ///< Of its last whole line that is not blank.
  std::int64_t line_ = 0;
  bool in_file_ = false;
};

/// For whatever has no use for a pair.
[[noreturn]] void refuse_pair(const std::string& what);

/// A stretch of a document.
struct Passage {
  std::string_view text;
  bool continues = false;  ///< It is not the start of its document.
};

/// Text for an edit to learn from.
struct Corpus {
  std::vector<std::filesystem::path> files;  ///< Plain text or records, as DocumentReader reads them.
  std::vector<std::string> texts;            ///< Documents in memory.
  Columns columns;
  std::set<std::string, std::less<>> left_out;  ///< Lines that are passed over wherever they stand.
  bool must_have_columns = true;                ///< As in DataFiles.
  GivenNotes notes = std::make_shared<std::set<std::string>>();

  /// Streams all the text, that of prompts and messages included. A long document is cut before a space between two
  /// words, else after a line's end. Throws if there is no text.
  void for_each_passage(const std::function<void(const Passage&)>& visit) const;

  /// The same text, for reading more than once: if any file is a pipe, all of it is brought into memory.
  [[nodiscard]] Corpus rereadable() const;
};

}  // namespace tokengraft
