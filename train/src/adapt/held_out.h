#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/train/adapt.h"

namespace tokengraft {

inline constexpr std::size_t kHeldOutBytes = std::size_t{8} << 10;
inline constexpr std::size_t kFirstHeldOutBytes = std::size_t{32} << 10;  ///< In a run that release 0.1 began.

/// A corpus in two files, by their names within one folder.
struct SplitCorpus {
  std::string training;
  std::string held_out;
  std::string fingerprint;  ///< Of the text of both.
  bool revised = false;     ///< Release 0.1 read some of it in another way.
};

/// Reads each file once, so either may be a pipe. Without `held_out`, the last lines of `corpus` are set aside: a tenth
/// of it, and about `most` bytes at most. With an empty `folder` nothing is written.
SplitCorpus split_corpus(const DataFiles& corpus, const std::optional<std::filesystem::path>& held_out,
                         const std::filesystem::path& folder, std::size_t most = kHeldOutBytes);

/// The same for text to keep, which is always judged by its end.
SplitCorpus split_kept(const DataFiles& text, const std::filesystem::path& folder);

/// Bits per byte are those that `evaluate` gives by default. Words are what lies between white space.
/// An embedding model's vectors are compared with those of `source`.
HeldOutScore score_held_out(const Checkpoint& model, const Checkpoint& source, const std::filesystem::path& text,
                            const LoadOptions& options);

/// A line of the text that suits the report, or the start of one.
std::string sample_sentence(const std::filesystem::path& text);

}  // namespace tokengraft
