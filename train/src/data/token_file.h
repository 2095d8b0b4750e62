#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

namespace tokengraft {

struct StoredToken {
  std::uint32_t id : 28;
  std::uint32_t scored : 1;
  std::uint32_t part : 3;  ///< A TokenPart.
};

inline bool is_scored(StoredToken token) { return token.scored != 0; }

/// Tokens in a temporary file that has no name, so that it is gone however the process ends.
class TokenFile {
 public:
  TokenFile();

  /// Returns the index of the first.
  std::int64_t append(std::span<const StoredToken> tokens);

  /// Call it between the last `append` and the first `read`.
  void flush();

  /// From any thread.
  [[nodiscard]] std::vector<StoredToken> read(std::int64_t begin, std::int64_t count) const;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::int64_t size_ = 0;
};

}  // namespace tokengraft
