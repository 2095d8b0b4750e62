#pragma once

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// Opens its file for each read: a folder may hold more files than a process may have open.
class ClosedFile final : public ByteSource {
 public:
  explicit ClosedFile(std::filesystem::path path) : path_(std::move(path)) {}
  void read(std::uint64_t offset, std::span<std::byte> out) const override { InputFile(path_).read(offset, out); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tokengraft
