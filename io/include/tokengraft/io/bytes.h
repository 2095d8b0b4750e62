#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tokengraft {

/// Bytes that can be read at any offset, from any thread: a file, memory, or a computation.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

/// An open regular file. It stays readable if its name is replaced.
class InputFile final : public ByteSource {
 public:
  /// Refuses a Git LFS pointer.
  static std::shared_ptr<const InputFile> open(const std::filesystem::path& path);

  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() override;

  void read(std::uint64_t offset, std::span<std::byte> out) const override;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

struct Extent {
  std::shared_ptr<const ByteSource> source;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  /// Null unless the bytes lie in a file.
  [[nodiscard]] const InputFile* file() const { return dynamic_cast<const InputFile*>(source.get()); }
};

/// A run of bytes, not yet read, joined from extents. Copying and slicing read nothing.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(Extent extent);
  static Bytes of_file(const std::filesystem::path& path);
  static Bytes of_text(std::string text);

  void append(const Bytes& more);
  [[nodiscard]] Bytes slice(std::uint64_t offset, std::uint64_t size) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::string text() const;

  [[nodiscard]] std::uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }

 private:
  void append(Extent extent);

  std::vector<Extent> extents_;
  std::vector<std::uint64_t> ends_;  ///< Where each extent ends in the run.
};

/// Compares contents, a block at a time, stopping at the first difference.
bool same_bytes(const Bytes& a, const Bytes& b);

/// The most that is read whole as text: a tokenizer, an index, a token list.
inline constexpr std::uint64_t kMaxTextBytes = std::uint64_t{1} << 30;

/// Both throw an error that names `path`.
void require_text_size(std::uint64_t size, const std::filesystem::path& path);
void refuse_lfs_pointer(const Bytes& content, const std::filesystem::path& path);

/// A whole file or pipe, up to kMaxTextBytes.
std::string read_text(const std::filesystem::path& path);

}  // namespace tokengraft
