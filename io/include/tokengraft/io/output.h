#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

struct WriteOptions {
  bool force = false;  ///< Replace what is already under the target's name.
  bool sync = true;    ///< Flush to disk before the target appears.
};

/// A file or folder that is built under a temporary name beside its target, and appears whole or not at all.
/// What a killed process left under that name is removed; a live writer of the same target is an error.
class StagedOutput {
 public:
  /// Refuses a target that exists (without `force`), or that is, holds or lies in one of `sources`.
  StagedOutput(const std::filesystem::path& target, const WriteOptions& options,
               const std::vector<std::filesystem::path>& sources = {});
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  /// Where to create the file or folder. Nothing is there yet.
  [[nodiscard]] const std::filesystem::path& path() const { return staged_; }

  /// Flushes, if asked to, and renames. A folder that is there loses its model's files and the entries named in `own`.
  /// All else in it stays.
  void commit(const std::set<std::string>& own = {});

  /// Whether any lives in this process, which then must unwind before it ends. Safe in a signal handler.
  static bool any_alive();

 private:
  std::filesystem::path target_;
  std::filesystem::path stage_;
  std::filesystem::path staged_;
  WriteOptions options_;
  int lock_ = -1;
};

/// The refusals of StagedOutput, for callers who want them before long work or in a dry run.
void check_target(const std::filesystem::path& target, const WriteOptions& options,
                  const std::vector<std::filesystem::path>& sources = {});

struct PlannedFile {
  std::filesystem::path path;
  Bytes content;
};

/// Creates files, and their folders, in bounded memory. Extents that lie in files are copied by the kernel while
/// another thread computes the rest. Not atomic: write under a StagedOutput.
void write_files(const std::vector<PlannedFile>& files, const WriteOptions& options);

/// One file, atomically.
void save_file(const Bytes& content, const std::filesystem::path& target, const WriteOptions& options = {},
               const std::vector<std::filesystem::path>& sources = {});

}  // namespace tokengraft
