#include "data/token_file.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include <unistd.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

[[noreturn]] void fail_temporary() {
  const int code = errno;
  fail(ErrorKind::io, "Cannot keep the tokenized data in ", in_quotes(temporary_folder()), ": ", std::strerror(code),
       ". Set TMPDIR to a folder with room for 4 bytes a token.");
}

}  // namespace

TokenFile::TokenFile() : file_(nullptr, std::fclose) {
  auto name = temporary_folder() + "/tokengraft-XXXXXX";
  const int descriptor = ::mkstemp(name.data());
  if (descriptor < 0) fail_temporary();
  ::unlink(name.c_str());
  file_.reset(::fdopen(descriptor, "w+b"));
  if (!file_) fail_temporary();
}

std::int64_t TokenFile::append(std::span<const StoredToken> tokens) {
  if (std::fwrite(tokens.data(), sizeof(StoredToken), tokens.size(), file_.get()) != tokens.size()) fail_temporary();
  size_ += std::ssize(tokens);
  return size_ - std::ssize(tokens);
}

void TokenFile::flush() {
  if (std::fflush(file_.get()) != 0) fail_temporary();
}

std::vector<StoredToken> TokenFile::read(std::int64_t begin, std::int64_t count) const {
  constexpr std::int64_t kBytes = sizeof(StoredToken);
  std::vector<StoredToken> tokens(count);
  if (::pread(::fileno(file_.get()), tokens.data(), count * kBytes, begin * kBytes) != count * kBytes) fail_temporary();
  return tokens;
}

}  // namespace tokengraft
