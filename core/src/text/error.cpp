#include "tokengraft/core/error.h"

#include <iomanip>
#include <iostream>
#include <mutex>
#include <utility>

#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

struct WarningSink {
  std::mutex mutex;
  WarningHandler handler = print_warning;
};

WarningSink& warning_sink() {
  static WarningSink sink;
  return sink;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (code == '\n') {
      out += "\\n";
    } else if (code == '\t') {
      out += "\\t";
    } else if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      for (const unsigned char byte : text.substr(0, size)) {
        out += concat("\\x", std::hex, std::setfill('0'), std::setw(2), static_cast<int>(byte));
      }
    } else {
      out += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return out;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 300;
  return "'" + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...'" : "'");
}

void print_warning(const std::string& message) { std::cerr << "warning: " << message << '\n'; }

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::scoped_lock lock(warning_sink().mutex);
  return std::exchange(warning_sink().handler, std::move(handler));
}

void warn(const std::string& message) {
  const std::scoped_lock lock(warning_sink().mutex);
  if (warning_sink().handler) warning_sink().handler(message);
}

}  // namespace tokengraft
