#include <algorithm>
#include <atomic>
#include <cstdio>

#include <sys/file.h>
#include <sys/stat.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/io/linux_calls.h"
#include "tokengraft/io/output.h"

#include "bytes/descriptor.h"
#include "folder/replaced_folder.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

std::atomic<int> alive = 0;

fs::path resolved(const fs::path& path) {
  const auto full = fs::weakly_canonical(fs::absolute(path));
  return full.has_filename() ? full : full.parent_path();
}

/// Whether `inner` is `outer` or lies in it.
bool holds(const fs::path& outer, const fs::path& inner) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

void flush(const fs::path& path) {
  // Some file systems cannot flush a folder, and say so with EINVAL.
  if (::fsync(Descriptor(path, O_RDONLY).get()) != 0 && errno != EINVAL) fail_system("write", path);
}

/// Takes the folder `stage` for this process. The kernel drops the lock when its holder dies.
Descriptor lock_stage(const fs::path& stage, const fs::path& target) {
  if (::mkdir(stage.c_str(), 0777) != 0 && errno != EEXIST) fail_system("create", target);
  Descriptor lock(stage, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct stat status{};
  // A file system without locks fails in another way, and goes unguarded.
  const bool taken = ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (taken || (::fstat(lock.get(), &status) == 0 && status.st_nlink == 0)) {
    fail(ErrorKind::io, "Another process is writing ", target, ". Wait for it, or choose another output.");
  }
  return lock;
}

void replace(const fs::path& target, const fs::path& staged, const fs::path& aside) {
  if (linux_calls::exchange_names(staged, target)) return;
  fs::rename(target, aside);  // Network file systems cannot exchange two names.
  if (::rename(staged.c_str(), target.c_str()) == 0) return;
  const int code = errno;
  fs::rename(aside, target);
  fail_system("replace", target, code);
}

}  // namespace

void check_target(const fs::path& target, const WriteOptions& options, const std::vector<fs::path>& sources) {
  if (target.empty()) fail(ErrorKind::usage, "The output path is empty.");
  with_system_errors("write", [&] {
    const auto output = resolved(target);
    for (const auto& source : sources) {
      if (source.empty() || fs::is_other(source)) continue;  // A pipe has no place to write over.
      const auto input = resolved(source);
      if (holds(output, input) || holds(input, output)) {
        fail(ErrorKind::usage, "The output ", target, " would write ", holds(output, input) ? "over" : "into",
             " its own source ", source, ". Choose another path.");
      }
    }
    if (!fs::exists(fs::symlink_status(output))) return;
    if (fs::is_other(output)) fail(ErrorKind::usage, "The output ", target, " is neither a regular file nor a folder.");
    if (holds(output, fs::current_path()))
      fail(ErrorKind::usage, "The output ", target, " would replace the current folder. Name a new one.");
    if (!options.force) fail(ErrorKind::usage, target, " exists already. Pass `force` to replace it.");
  });
}

StagedOutput::StagedOutput(const fs::path& target, const WriteOptions& options, const std::vector<fs::path>& sources)
    : options_(options) {
  check_target(target, options, sources);
  with_system_errors("create", [&] {
    constexpr std::size_t kLongestStem = 200;  // File names end at 255 bytes.
    target_ = resolved(target);
    stage_ =
        target_.parent_path() / ('.' + target_.filename().string().substr(0, kLongestStem) + ".tokengraft-partial");
    staged_ = stage_ / "new" / target_.filename();
    fs::create_directories(target_.parent_path());
    auto lock = lock_stage(stage_, target_);
    // A kill between the two renames of `replace` left the user's folder here.
    if (fs::exists(stage_ / "old") && !fs::exists(target_)) fs::rename(stage_ / "old", target_);
    fs::remove_all(stage_ / "new");
    fs::remove_all(stage_ / "old");
    fs::create_directory(stage_ / "new");
    lock_ = lock.release();
  });
  ++alive;
}

StagedOutput::~StagedOutput() {
  std::error_code left_for_the_next_run;
  fs::remove_all(stage_, left_for_the_next_run);
  ::close(lock_);
  --alive;
}

bool StagedOutput::any_alive() { return alive > 0; }

void StagedOutput::commit(const std::set<std::string>& own) {
  with_system_errors("write", [&] {
    const bool is_folder = fs::is_directory(staged_);
    if (options_.sync) {
      if (is_folder) {
        for (const auto& entry : fs::recursive_directory_iterator(staged_)) flush(entry.path());
      }
      flush(staged_);
    }
    check_interrupt();
    check_target(target_, options_);
    if (!is_folder && fs::is_directory(target_))
      fail(ErrorKind::usage, "The output is one file, but ", target_, " is a folder.");
    if (is_folder && fs::exists(fs::symlink_status(target_))) {
      carry_over(target_, staged_, own);
      replace(target_, staged_, stage_ / "old");
    } else {
      fs::rename(staged_, target_);
    }
    if (options_.sync) flush(target_.parent_path());
  });
}

void save_file(const Bytes& content, const fs::path& target, const WriteOptions& options,
               const std::vector<fs::path>& sources) {
  StagedOutput output(target, options, sources);
  write_files({{output.path(), content}}, options);
  output.commit();
}

}  // namespace tokengraft
