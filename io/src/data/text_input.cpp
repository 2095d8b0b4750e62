#include "tokengraft/io/text_input.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include <iconv.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "data/decompressor.h"
#include "data/record_file.h"

namespace tokengraft {

std::string data_ending(const std::filesystem::path& path) {
  const auto ending = lower_case(path.extension().string());
  const bool compresses =
      ending == ".gz" || ending == ".zst" || ending == ".zstd" || ending == ".xz" || ending == ".bz2";
  return compresses ? lower_case(path.stem().extension().string()) : ending;
}

namespace {

/// Of formats that people take for data.
void refuse_other_format(std::string_view start, const std::string& name) {
  using namespace std::string_view_literals;
  constexpr std::size_t kTarMarkAt = 257;
  if (starts_like_parquet(start) || starts_like_arrow(start))
    fail(ErrorKind::unsupported, name,
         " is Parquet or Arrow, which is read from a plain file alone: not compressed again, and not from a pipe.");
  if (start.starts_with("PK\x03\x04") || start.starts_with("\xD0\xCF\x11\xE0"))
    fail(ErrorKind::unsupported, name, " is a zip archive or a workbook. Unpack it, or save it as CSV UTF-8.");
  const auto mark = start.substr(std::min(start.size(), kTarMarkAt));
  const bool is_tar = mark.starts_with("ustar\0"sv) || mark.starts_with("ustar  \0"sv);
  if (is_tar || start.starts_with("7z\xBC\xAF") || start.starts_with("Rar!\x1A"))
    fail(ErrorKind::unsupported, name, " is a ",
         is_tar            ? "tar"
         : start[0] == '7' ? "7z"
                           : "RAR",
         " archive. Unpack it, and name the folder.");
  if (start.starts_with("%PDF-")) fail(ErrorKind::unsupported, name, " is a PDF. Save its text as UTF-8.");
}

bool has_utf16_mark(std::string_view start) { return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"); }

}  // namespace

/// The file's bytes as UTF-8. Excel's "Unicode Text" and Windows PowerShell's `>` write UTF-16, with its mark.
class TextInput::Source {
 public:
  explicit Source(const std::filesystem::path& path)
      : bytes(path), name_(in_quotes(path.string())), held_(bytes.read()) {
    refuse_other_format(held_, name_);
    if (has_utf16_mark(held_)) utf16_.reset(::iconv_open("UTF-8", "UTF-16"));
  }

  std::string read() {
    if (!utf16_) return held_.empty() ? bytes.read() : std::exchange(held_, {});
    held_ += bytes.read();
    std::string text(2 * held_.size(), '\0');
    auto [in, out, in_left, out_left] = std::tuple(held_.data(), text.data(), held_.size(), text.size());
    ::iconv(utf16_.get(), &in, &in_left, &out, &out_left);
    if (in_left > 3 || (in_left > 0 && in_left == held_.size()))
      fail(ErrorKind::damaged, name_, " is not valid UTF-16. Save it as UTF-8.");
    held_.erase(0, held_.size() - in_left);
    text.resize(text.size() - out_left);
    return text;
  }

  Decompressor bytes;

 private:
  std::string name_;
  std::string held_;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, ::iconv_close};
};

TextInput::TextInput(const std::filesystem::path& path)
    : path_(path), ending_(data_ending(path)), source_(std::make_unique<Source>(path)) {
  if (std::filesystem::is_regular_file(path)) Decompressor(path).read_ahead();
  const auto start = peek(3);
  start_ = start.size() - without_bom(start).size();
}

TextInput::TextInput(TextInput&&) noexcept = default;
TextInput::~TextInput() = default;

bool TextInput::read_block() {
  const auto block = source_->read();
  buffer_.erase(0, std::exchange(start_, 0));
  const auto old_size = buffer_.size();
  if (!after_cr_ && block.find('\r') == std::string::npos) {
    buffer_ += block;
  } else {
    for (const char byte : block) {
      if (byte != '\n' || !after_cr_) buffer_.push_back(byte == '\r' ? '\n' : byte);
      after_cr_ = byte == '\r';
    }
  }
  if (const auto nul = buffer_.find('\0', old_size); nul != std::string::npos) {
    fail(ErrorKind::damaged, place(line_ + std::ranges::count(std::string_view(buffer_).substr(0, nul), '\n')),
         " holds a NUL byte, so the file is binary, or is UTF-16. Give UTF-8 text.");
  }
  return !block.empty();
}

std::string_view TextInput::peek(std::size_t bytes) {
  while (buffer_.size() - start_ < bytes && read_block()) {
  }
  return std::string_view(buffer_).substr(start_);
}

void TextInput::skip(std::size_t bytes) {
  line_ += std::ranges::count(std::string_view(buffer_).substr(start_, bytes), '\n');
  start_ += bytes;
}

void TextInput::require_record_size(std::size_t bytes, std::int64_t line) const {
  if (bytes > kMaxRecordBytes)
    fail(ErrorKind::limit, place(line), " is longer than ", kMaxRecordBytes >> 20,
         " MiB. Split it, or use plain text.");
}

std::optional<std::string_view> TextInput::next_line() {
  auto rest = peek(1);
  if (rest.empty()) return std::nullopt;
  auto end = rest.find('\n');
  for (std::size_t searched = 0; end == std::string_view::npos && searched < rest.size();
       end = rest.find('\n', searched)) {
    searched = rest.size();
    require_record_size(searched, line_);
    rest = peek(searched + 1);
  }
  const auto text = rest.substr(0, end);
  start_ += std::min(text.size() + 1, rest.size());
  ++line_;
  return without_bom(text);
}

std::string TextInput::place(std::int64_t line) const { return concat(in_quotes(path_.string()), " line ", line); }

double TextInput::progress(std::size_t unused_bytes) const {
  const auto given = static_cast<double>(source_->bytes.bytes_given());
  const auto unused = static_cast<double>(buffer_.size() - start_ + unused_bytes);
  return source_->bytes.share_read() * std::max(0.0, 1 - unused / std::max(given, 1.0));
}

}  // namespace tokengraft
