#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tokengraft {

enum class ErrorKind : std::uint8_t {
  usage,        ///< The request itself is wrong.
  not_found,    ///< A file, tensor or token is absent.
  damaged,      ///< A file breaks its format.
  unsupported,  ///< Valid input that needs something we lack.
  mismatch,     ///< Two things that must agree do not.
  limit,        ///< Input past a stated limit.
  io,           ///< The system refused a read or a write.
};

/// The one exception that the library throws on purpose.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

/// Joins whatever can be streamed. Paths come out in double quotes.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, concat(parts...));
}

/// Text from a file or a user, safe to print: control characters and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

/// `printable`, in single quotes, and cut short if very long.
std::string in_quotes(std::string_view text);

using WarningHandler = std::function<void(const std::string& message)>;

/// The default handler, which writes to stderr.
void print_warning(const std::string& message);

/// Redirects warnings. Returns the handler that it replaces.
WarningHandler set_warning_handler(WarningHandler handler);

void warn(const std::string& message);

}  // namespace tokengraft
