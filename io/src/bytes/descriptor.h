#pragma once

#include <filesystem>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "bytes/system_error.h"

namespace tokengraft {

/// An open file or folder.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags) : value_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (value_ < 0) fail_system((flags & O_CREAT) != 0 ? "create" : "open", path);
  }
  Descriptor(Descriptor&& other) noexcept : value_(other.release()) {}
  ~Descriptor() {
    if (value_ >= 0) ::close(value_);
  }

  [[nodiscard]] int get() const { return value_; }
  int release() { return std::exchange(value_, -1); }

 private:
  int value_;
};

}  // namespace tokengraft
