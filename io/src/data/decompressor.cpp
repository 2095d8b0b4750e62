#include "data/decompressor.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include <archive.h>
#include <zlib.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

namespace tokengraft {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{64} << 10;

/// Text shrinks to a third or a tenth. A file is refused once it has given this much, at more than this ratio.
constexpr std::uint64_t kFreeBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kMaxRatio = 1000;

}  // namespace

Decompressor::Decompressor(const std::filesystem::path& path) : path_(path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) fail(ErrorKind::not_found, "Cannot open ", in_quotes(path.string()), ": ", error.message(), ".");
  if (std::filesystem::is_directory(status))
    fail(ErrorKind::usage, in_quotes(path.string()), " is a folder. Name a file.");
  if (std::filesystem::is_regular_file(status)) size_ = std::filesystem::file_size(path);
  file_.reset(std::fopen(path.c_str(), "re"));
  if (!file_) fail(ErrorKind::io, "Cannot open ", in_quotes(path.string()), ": ", std::strerror(errno), ".");
  fetch();
  if (!stored_.starts_with("\x1F\x8B")) {
    open_archive();
    return;
  }
  gzip_.reset(new z_stream{}, [](z_stream* stream) {
    inflateEnd(stream);
    delete stream;
  });
  constexpr int kGzipWrapper = 16;
  if (inflateInit2(gzip_.get(), MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  gzip_->next_in = reinterpret_cast<Bytef*>(stored_.data());
  gzip_->avail_in = stored_.size();
}

void Decompressor::open_archive() {
  archive_.reset(archive_read_new(), archive_read_free);
  auto* reader = archive_.get();
  for (const auto support :
       {archive_read_support_filter_zstd, archive_read_support_filter_xz, archive_read_support_filter_bzip2,
        archive_read_support_format_raw, archive_read_support_format_empty})
    support(reader);
  const auto give = [](archive* /*reader*/, void* owner, const void** block) -> la_ssize_t {
    auto& self = *static_cast<Decompressor*>(owner);
    if (!std::exchange(self.first_is_waiting_, false)) self.fetch();
    *block = self.stored_.data();
    return self.system_error_ != 0 ? -1 : std::ssize(self.stored_);
  };
  if (archive_read_open(reader, this, nullptr, give, nullptr) != ARCHIVE_OK) fail_reading(archive_error_string(reader));
  archive_entry* entry = nullptr;
  const int found = archive_read_next_header(reader, &entry);
  ended_ = found == ARCHIVE_EOF;
  if (!ended_ && found != ARCHIVE_OK) fail_reading(archive_error_string(reader));
}

bool Decompressor::fetch() {
  stored_.resize(kBlockBytes);
  std::size_t size = 0;
  do {
    std::clearerr(file_.get());
    size += std::fread(stored_.data() + size, 1, kBlockBytes - size, file_.get());
  } while (std::ferror(file_.get()) != 0 && errno == EINTR);
  if (std::ferror(file_.get()) != 0) system_error_ = errno;
  stored_.resize(size);
  fetched_ += size;
  return size > 0;
}

void Decompressor::fail_reading(const char* cause) const {
  if (system_error_ != 0)
    fail(ErrorKind::io, "Cannot read ", in_quotes(path_.string()), ": ", std::strerror(system_error_), ".");
  fail(ErrorKind::damaged, "Cannot read ", in_quotes(path_.string()), ": it is damaged or cut short",
       cause != nullptr ? concat(" (", printable(cause), ")") : "", ".");
}

std::size_t Decompressor::inflate_into(std::string& block) {
  auto& stream = *gzip_;
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = block.size();
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      if (!fetch() && (in_member_ || system_error_ != 0)) fail_reading(nullptr);
      if (stored_.empty()) break;
      stream.next_in = reinterpret_cast<Bytef*>(stored_.data());
      stream.avail_in = stored_.size();
    }
    if (!in_member_ && *stream.next_in == 0) {  // Zeros may pad a file out to a whole block.
      ++stream.next_in;
      --stream.avail_in;
      continue;
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail_reading(stream.msg);
    in_member_ = status == Z_OK;
    if (!in_member_) inflateReset(&stream);
  }
  return block.size() - stream.avail_out;
}

std::size_t Decompressor::unpack_into(std::string& block) {
  const auto count = archive_read_data(archive_.get(), block.data(), block.size());
  if (count < 0) fail_reading(archive_error_string(archive_.get()));
  // libarchive ends without a word where a later stream of bzip2 does not begin as one should.
  const bool is_bzip2 = archive_filter_code(archive_.get(), 0) == ARCHIVE_FILTER_BZIP2;
  if (count == 0 && is_bzip2 && bytes_taken() < fetched_) fail_reading(nullptr);
  return count;
}

std::uint64_t Decompressor::bytes_taken() const {
  return gzip_ ? fetched_ - gzip_->avail_in : archive_filter_bytes(archive_.get(), -1);
}

std::string Decompressor::read() {
  check_interrupt();
  if (ended_) return "";
  std::string block(kBlockBytes, '\0');
  block.resize(gzip_ ? inflate_into(block) : unpack_into(block));
  ended_ = block.empty();
  given_ += block.size();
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
  const bool is_compressed = gzip_ || archive_filter_code(archive_.get(), 0) != ARCHIVE_FILTER_NONE;
  while (is_compressed && bytes_taken() <= kFreeBytes / kMaxRatio && !read().empty()) {
  }
}

}  // namespace tokengraft
