// Preloaded into a program, it counts the calls that change files. Call number FAULT_AT, from 1, fails as on a full
// disk, as do all later ones; with FAULT_KILL set, the process is killed there instead. The file FAULT_MARK is then
// made.

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace {

bool strikes() {
  static std::atomic<long> calls = 0;
  if (++calls < std::atol(std::getenv("FAULT_AT"))) return false;
  ::close(::creat(std::getenv("FAULT_MARK"), 0600));
  if (std::getenv("FAULT_KILL") != nullptr) std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

template <class Function, class... Arguments>
auto call(const char* name, bool counts, Arguments... arguments) {
  return counts && strikes() ? -1 : reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

#define NEXT(name, ...) call<decltype(name)>(#name, true, __VA_ARGS__)

extern "C" {
ssize_t write(int file, const void* data, size_t size) {
  return call<decltype(write)>("write", file > STDERR_FILENO, file, data, size);
}
ssize_t pwrite(int file, const void* data, size_t size, off_t at) { return NEXT(pwrite, file, data, size, at); }
ssize_t copy_file_range(int in, off_t* from, int out, off_t* to, size_t size, unsigned flags) {
  return NEXT(copy_file_range, in, from, out, to, size, flags);
}
int fallocate(int file, int mode, off_t at, off_t size) { return NEXT(fallocate, file, mode, at, size); }
int fsync(int file) { return NEXT(fsync, file); }
int mkdir(const char* path, mode_t mode) noexcept { return NEXT(mkdir, path, mode); }
int link(const char* from, const char* to) noexcept { return NEXT(link, from, to); }
int rename(const char* from, const char* to) noexcept { return NEXT(rename, from, to); }
int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  return NEXT(renameat2, from_folder, from, to_folder, to, flags);
}
}
