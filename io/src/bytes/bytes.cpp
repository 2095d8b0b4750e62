#include "tokengraft/io/bytes.h"

#include <algorithm>
#include <cstring>

#include <sys/stat.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

#include "bytes/descriptor.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

class TextSource final : public ByteSource {
 public:
  explicit TextSource(std::string text) : text_(std::move(text)) {}
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), text_.data() + offset, out.size());
  }

 private:
  std::string text_;
};

}  // namespace

void refuse_lfs_pointer(const Bytes& content, const fs::path& path) {
  constexpr std::uint64_t kLargestPointer = 1024;
  if (content.size() < kLargestPointer && content.text().starts_with("version https://git-lfs")) {
    fail(ErrorKind::damaged, path, " is a Git LFS pointer, not the file itself. Run 'git lfs pull' in its folder.");
  }
}

std::shared_ptr<const InputFile> InputFile::open(const fs::path& path) {
  auto file = std::make_shared<const InputFile>(path);
  refuse_lfs_pointer(Bytes({file, 0, file->size()}), path);
  return file;
}

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  Descriptor descriptor(path_, O_RDONLY | O_NONBLOCK);  // Opening a pipe would otherwise wait for a writer.
  struct stat status{};
  if (::fstat(descriptor.get(), &status) != 0) fail_system("read", path_);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::usage, path_, " is not a regular file.");
  size_ = status.st_size;
  descriptor_ = descriptor.release();
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const auto count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", path_);
    if (count == 0) fail(ErrorKind::damaged, path_, " is truncated: it ends before byte ", offset + out.size(), ".");
    offset += count;
    out = out.subspan(count);
  }
}

Bytes::Bytes(Extent extent) { append(std::move(extent)); }

Bytes Bytes::of_file(const fs::path& path) {
  const auto file = InputFile::open(path);
  return Bytes({file, 0, file->size()});
}

Bytes Bytes::of_text(std::string text) {
  const auto size = text.size();
  return Bytes({std::make_shared<TextSource>(std::move(text)), 0, size});
}

void Bytes::append(Extent extent) {
  if (extent.size == 0) return;
  if (!extents_.empty() && extents_.back().source == extent.source &&
      extents_.back().offset + extents_.back().size == extent.offset) {
    extents_.back().size += extent.size;
    ends_.back() += extent.size;
    return;
  }
  ends_.push_back(size() + extent.size);
  extents_.push_back(std::move(extent));
}

void Bytes::append(const Bytes& more) {
  for (auto& extent : std::vector(more.extents_)) append(std::move(extent));  // A copy, as `more` may be this.
}

Bytes Bytes::slice(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) {
    fail(ErrorKind::usage, "Cannot take ", count, " bytes at offset ", offset, " from ", size(), " bytes.");
  }
  Bytes part;
  for (std::size_t i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); part.size() < count; ++i) {
    const auto left = ends_[i] - (offset + part.size());
    const Extent& extent = extents_[i];
    part.append(Extent{extent.source, extent.offset + extent.size - left, std::min(left, count - part.size())});
  }
  return part;
}

void Bytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_interrupt();
  const Bytes part = slice(offset, out.size());
  for (const auto& extent : part.extents_) {
    extent.source->read(extent.offset, out.first(extent.size));
    out = out.subspan(extent.size);
  }
}

std::string Bytes::text() const {
  std::string content(size(), '\0');
  read(0, std::as_writable_bytes(std::span(content)));
  return content;
}

bool same_bytes(const Bytes& a, const Bytes& b) {
  if (a.size() != b.size()) return false;
  constexpr std::uint64_t kBlock = 1 << 18;
  for (std::uint64_t at = 0; at < a.size(); at += kBlock) {
    const auto count = std::min(kBlock, a.size() - at);
    if (a.slice(at, count).text() != b.slice(at, count).text()) return false;
  }
  return true;
}

void require_text_size(std::uint64_t size, const fs::path& path) {
  if (size > kMaxTextBytes)
    fail(ErrorKind::limit, path, " is over the limit of ", kMaxTextBytes >> 20, " MiB for a text file.");
}

std::string read_text(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (::fstat(file.get(), &status) == 0) require_text_size(status.st_size, path);
  std::string text;
  std::string block(1 << 16, '\0');
  while (const auto count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("read", path);
    require_text_size(text.size() + count, path);
    text.append(block, 0, count);
  }
  return text;
}

}  // namespace tokengraft
