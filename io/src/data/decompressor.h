#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

struct archive;
struct z_stream_s;

namespace tokengraft {

/// The bytes of a file or pipe, decompressed if they are compressed. gzip goes through zlib, as libarchive does not
/// check its checksums.
class Decompressor {
 public:
  explicit Decompressor(const std::filesystem::path& path);
  Decompressor(const Decompressor&) = delete;

  /// Empty at the end.
  std::string read();

  [[nodiscard]] std::uint64_t bytes_given() const { return given_; }
  /// Of the file, from 0 to 1. Always 0 for a pipe.
  [[nodiscard]] double share_read() const;

  /// Reads as far as it takes to know that the file does not expand past the limit from its start.
  void read_ahead();

 private:
  void open_archive();
  /// Puts the file's next block in `stored_`. Returns false at its end, or if the system refuses.
  bool fetch();
  std::size_t inflate_into(std::string& block);
  std::size_t unpack_into(std::string& block);
  [[nodiscard]] std::uint64_t bytes_taken() const;
  [[noreturn]] void fail_reading(const char* cause) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::string stored_;
  std::shared_ptr<z_stream_s> gzip_;
  std::shared_ptr<archive> archive_;
  std::uint64_t size_ = 0;
  std::uint64_t fetched_ = 0;
  std::uint64_t given_ = 0;
  int system_error_ = 0;
  bool first_is_waiting_ = true;  ///< libarchive has not yet had the block that told the format.
  bool in_member_ = false;
  bool ended_ = false;
};

}  // namespace tokengraft
