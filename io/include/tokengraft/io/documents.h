#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

enum class DocumentForm : std::uint8_t { plain_text, text, completion, messages, input_ids };

/// A line of JSON Lines, or a piece of a plain file's one document.
struct Document {
  DocumentForm form = DocumentForm::plain_text;
  std::int64_t line = 0;  ///< Where it starts, from 1.
  std::string prompt;
  std::string text;  ///< The text, or the completion.
  OrderedJson messages;
  OrderedJson tools;  ///< Beside `messages`, or null.
  std::vector<std::int64_t> ids;
};

/// Streams a UTF-8 file or pipe: JSON Lines if its name ends in .jsonl, .ndjson or .json, else plain text.
/// A byte-order mark is dropped, and CRLF and CR are read as LF. Errors name the file and the line.
class DocumentReader {
 public:
  static constexpr std::size_t kMaxLineBytes = std::size_t{64} << 20;

  /// With `key`, the file is JSON Lines whatever its name, and each line must have that key. Its others are ignored.
  explicit DocumentReader(const std::filesystem::path& path, std::optional<std::string> key = std::nullopt);

  /// Plain text comes in pieces of about 64 KiB, cut between characters. Blank lines of JSON Lines are skipped.
  std::optional<Document> next();

  /// How much of the file `next` has given, less the last `unused_bytes`: from 0 to 1. Always 0 for a pipe.
  [[nodiscard]] double progress(std::size_t unused_bytes = 0) const;

  /// "'data.jsonl' line 3", for messages.
  [[nodiscard]] std::string place(std::int64_t line) const;

 private:
  bool read_block();
  std::optional<Document> next_piece();
  std::optional<Document> next_line();

  std::filesystem::path path_;
  std::ifstream file_;
  std::optional<std::string> key_;
  bool json_lines_ = false;
  std::uint64_t size_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::string buffer_;
  std::size_t start_ = 0;  ///< Of what is not yet given, in `buffer_`.
  bool after_cr_ = false;
  std::int64_t line_ = 1;
  std::size_t column_ = 0;
};

}  // namespace tokengraft
