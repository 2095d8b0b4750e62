#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tokengraft {

/// The most bytes in one line of JSON, one record or one row.
inline constexpr std::size_t kMaxRecordBytes = std::size_t{64} << 20;

/// Streams the text of a file or pipe, which may be compressed with gzip, zstd, xz or bzip2. A leading byte-order mark
/// is dropped, CRLF and CR are read as LF, and a NUL is an error. A view lives until the next call.
class TextInput {
 public:
  explicit TextInput(const std::filesystem::path& path);
  TextInput(TextInput&&) noexcept;
  ~TextInput();

  /// What comes next: at least `bytes` of it, unless the text ends sooner.
  std::string_view peek(std::size_t bytes);
  void skip(std::size_t bytes);

  /// Without its end, and without the mark that joined files leave at its start.
  std::optional<std::string_view> next_line();

  /// Of the name, in lower case and less that of its compression: ".csv" for "a.CSV.gz".
  [[nodiscard]] const std::string& ending() const { return ending_; }
  /// Of what comes next, from 1.
  [[nodiscard]] std::int64_t line() const { return line_; }
  /// "'data.jsonl' line 3", for messages.
  [[nodiscard]] std::string place(std::int64_t line) const;
  /// How much has been skipped, less the last `unused_bytes`: from 0 to 1. Always 0 for a pipe.
  [[nodiscard]] double progress(std::size_t unused_bytes = 0) const;

  /// Throws if a record that starts at `line` has grown past kMaxRecordBytes.
  void require_record_size(std::size_t bytes, std::int64_t line) const;

 private:
  class Source;
  bool read_block();

  std::filesystem::path path_;
  std::string ending_;
  std::unique_ptr<Source> source_;
  std::string buffer_;
  std::size_t start_ = 0;  ///< Of what is not yet skipped, in `buffer_`.
  bool after_cr_ = false;
  std::int64_t line_ = 1;
};

}  // namespace tokengraft
