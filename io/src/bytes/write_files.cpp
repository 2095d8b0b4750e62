#include <algorithm>
#include <atomic>
#include <future>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/io/linux_calls.h"
#include "tokengraft/io/output.h"

#include "bytes/descriptor.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kBlockBytes = 8 << 20;
/// A write for each of a pruned table's runs of rows would cost more than their bytes do.
constexpr std::uint64_t kGatheredBytes = 1 << 20;

/// At most kBlockBytes, and where they go: one extent, or many small ones.
struct Block {
  Bytes from;
  std::size_t file;
  std::uint64_t offset;
};

/// Writes blocks of the planned files, from any thread. Files are opened for each block, so that a folder may hold
/// more of them than a process may have open.
class BlockWriter {
 public:
  BlockWriter(const std::vector<PlannedFile>& files, bool sync) : files_(files), sync_(sync) {
    for (const auto& file : files) total_ += static_cast<double>(file.content.size());
  }

  /// Takes blocks from `next` until none is left, or a thread has failed. Only the caller's thread has a `bar`.
  void drain(const std::vector<Block>& blocks, std::atomic<std::size_t>& next, ProgressBar* bar) {
    std::vector<std::byte> buffer;
    try {
      for (auto i = next++; i < blocks.size() && !failed_; i = next++) {
        write(blocks[i], buffer);
        const auto written = written_ += blocks[i].from.size();
        if (bar != nullptr) bar->update(static_cast<double>(written) / total_);
      }
    } catch (...) {
      failed_ = true;
      throw;
    }
  }

 private:
  void write(const Block& block, std::vector<std::byte>& buffer) const {
    check_interrupt();
    const fs::path& path = files_[block.file].path;
    Descriptor out(path, O_WRONLY);
    const auto copied = copy_in_kernel(block, out.get());
    buffer.resize(std::max<std::size_t>(buffer.size(), block.from.size() - copied));
    auto rest = std::span(buffer).first(block.from.size() - copied);
    block.from.read(copied, rest);
    while (!rest.empty()) {
      const auto count = ::pwrite(out.get(), rest.data(), rest.size(),
                                  static_cast<off_t>(block.offset + block.from.size() - rest.size()));
      if (count < 0 && errno != EINTR) fail_system("write", path);
      rest = rest.subspan(std::max<ssize_t>(count, 0));
    }
    // The disk starts now, so that the final flush finds little left to do.
    if (sync_) linux_calls::start_writeback({out.get(), block.offset}, block.from.size());
    if (::close(out.release()) != 0) fail_system("write", path);
  }

  /// Returns how much it copied. The plain path takes the rest, and reports what is really wrong.
  static std::uint64_t copy_in_kernel(const Block& block, int out) {
    const auto& extent = block.from.extents().front();
    if (extent.file() == nullptr || extent.size != block.from.size()) return 0;
    return linux_calls::copy_in_kernel({extent.file()->descriptor(), extent.offset}, {out, block.offset}, extent.size);
  }

  const std::vector<PlannedFile>& files_;
  bool sync_;
  double total_ = 0;
  std::atomic<std::uint64_t> written_ = 0;
  std::atomic<bool> failed_ = false;
};

/// Reserving the space finds a full disk at once, and spares the file system its accounting for each page.
void create(const PlannedFile& file) {
  with_system_errors("create", [&] { fs::create_directories(file.path.parent_path()); });
  const Descriptor out(file.path, O_WRONLY | O_CREAT | O_EXCL);
  const int code = linux_calls::reserve_space(out.get(), file.content.size());
  if (code == ENOSPC || code == EDQUOT || code == EFBIG)
    fail_system(concat("write ", file.content.size(), " bytes to"), file.path, code);
}

}  // namespace

void write_files(const std::vector<PlannedFile>& files, const WriteOptions& options) {
  std::vector<Block> stored;
  std::vector<Block> computed;
  for (std::size_t i = 0; i < files.size(); ++i) {
    create(files[i]);
    std::uint64_t offset = 0;
    for (const auto& extent : files[i].content.extents()) {
      if (!computed.empty() && computed.back().file == i &&
          computed.back().offset + computed.back().from.size() == offset &&
          computed.back().from.size() + extent.size <= kGatheredBytes) {
        computed.back().from.append(Bytes(extent));
        offset += extent.size;
        continue;
      }
      for (std::uint64_t done = 0; done < extent.size;) {
        const auto size = std::min(kBlockBytes - offset % kBlockBytes, extent.size - done);
        (extent.file() != nullptr && extent.size > kGatheredBytes / 4 ? stored : computed)
            .push_back({Bytes({extent.source, extent.offset + done, size}), i, offset});
        done += size;
        offset += size;
      }
    }
  }

  BlockWriter writer(files, options.sync);
  std::atomic<std::size_t> next_stored = 0;
  std::atomic<std::size_t> next_computed = 0;
  ProgressBar bar("writing");
  auto copier = std::async(std::launch::async, [&] { writer.drain(stored, next_stored, nullptr); });
  writer.drain(computed, next_computed, &bar);
  writer.drain(stored, next_stored, &bar);
  copier.get();
}

}  // namespace tokengraft
