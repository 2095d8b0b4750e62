#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

struct archive;

namespace tokengraft {

/// The bytes of a file or pipe, decompressed if they are compressed.
class Decompressor {
 public:
  explicit Decompressor(const std::filesystem::path& path);

  /// Empty at the end.
  std::string read();

  [[nodiscard]] std::uint64_t bytes_given() const { return given_; }
  /// Of the file, from 0 to 1. Always 0 for a pipe.
  [[nodiscard]] double share_read() const;

  /// Reads as far as it takes to know that the file does not expand past the limit from its start.
  void read_ahead();

 private:
  [[nodiscard]] std::uint64_t bytes_taken() const;
  [[noreturn]] void fail_reading() const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::uint64_t size_ = 0;
  std::uint64_t given_ = 0;
  bool ended_ = false;
};

}  // namespace tokengraft
