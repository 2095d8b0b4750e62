#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tokengraft {

/// FNV-1a. Unlike std::hash it is the same in every build, so it can be saved.
struct Fingerprint {
  std::uint64_t value = 0xcbf29ce484222325;

  Fingerprint& add(std::span<const std::byte> bytes) {
    for (const auto byte : bytes) value = (value ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
    return *this;
  }
  Fingerprint& add(std::uint64_t number) { return add(std::as_bytes(std::span(&number, 1))); }
};

}  // namespace tokengraft
