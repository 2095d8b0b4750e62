#include "data/decompressor.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <archive.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

namespace tokengraft {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{64} << 10;

/// Text shrinks to a third or a tenth. A file is refused once it has given this much, at more than this ratio.
constexpr std::uint64_t kFreeBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kMaxRatio = 1000;

}  // namespace

Decompressor::Decompressor(const std::filesystem::path& path)
    : path_(path), archive_(archive_read_new(), archive_read_free) {
  auto* reader = archive_.get();
  for (const auto support :
       {archive_read_support_filter_gzip, archive_read_support_filter_zstd, archive_read_support_filter_xz,
        archive_read_support_filter_bzip2, archive_read_support_format_raw, archive_read_support_format_empty})
    support(reader);
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) fail(ErrorKind::not_found, "Cannot open ", in_quotes(path.string()), ": ", error.message(), ".");
  if (std::filesystem::is_directory(status))
    fail(ErrorKind::usage, in_quotes(path.string()), " is a folder. Name a file.");
  if (std::filesystem::is_regular_file(status)) size_ = std::filesystem::file_size(path);
  // Given a name, libarchive would drain a pipe before it closes it, however long that is.
  file_.reset(std::fopen(path.c_str(), "re"));
  if (!file_) fail(ErrorKind::io, "Cannot open ", in_quotes(path.string()), ": ", std::strerror(errno), ".");
  if (archive_read_open_fd(reader, ::fileno(file_.get()), kBlockBytes) != ARCHIVE_OK) fail_reading();
  archive_entry* entry = nullptr;
  const int found = archive_read_next_header(reader, &entry);
  ended_ = found == ARCHIVE_EOF;
  if (!ended_ && found != ARCHIVE_OK) fail_reading();
}

void Decompressor::fail_reading() const {
  const char* cause = archive_error_string(archive_.get());
  fail(ErrorKind::damaged, "Cannot read ", in_quotes(path_.string()), ": ",
       printable(cause != nullptr ? cause : "it is damaged or cut short"), ".");
}

std::uint64_t Decompressor::bytes_taken() const { return archive_filter_bytes(archive_.get(), -1); }

std::string Decompressor::read() {
  check_interrupt();
  if (ended_) return "";
  std::string block(kBlockBytes, '\0');
  const auto count = archive_read_data(archive_.get(), block.data(), block.size());
  if (count < 0) fail_reading();
  block.resize(count);
  ended_ = count == 0;
  given_ += count;
  if (given_ > kFreeBytes && given_ / kMaxRatio > bytes_taken()) {
    fail(ErrorKind::limit, in_quotes(path_.string()), " expands to more than ", kMaxRatio,
         " times its size, which is the limit. If that is meant, decompress it first.");
  }
  return block;
}

double Decompressor::share_read() const {
  return size_ == 0 ? 0 : std::min(1.0, static_cast<double>(bytes_taken()) / static_cast<double>(size_));
}

void Decompressor::read_ahead() {
  const bool is_compressed = archive_filter_code(archive_.get(), 0) != ARCHIVE_FILTER_NONE;
  while (is_compressed && bytes_taken() <= kFreeBytes / kMaxRatio && !read().empty()) {
  }
}

}  // namespace tokengraft
