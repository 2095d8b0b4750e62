#include "tokengraft/core/error.h"

#include <iomanip>
#include <iostream>
#include <mutex>
#include <utility>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

struct Sink {
  std::mutex mutex;
  WarningHandler handler;

  WarningHandler replace(WarningHandler other) {
    const std::scoped_lock lock(mutex);
    return std::exchange(handler, std::move(other));
  }
  void give(const std::string& message) {
    const std::scoped_lock lock(mutex);
    if (handler) handler(message);
  }
};

Sink& warning_sink() {
  static Sink sink{.handler = print_warning};
  return sink;
}

Sink& notice_sink() {
  static Sink sink{.handler = [](const std::string& message) { std::cerr << "note: " << message << '\n'; }};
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

WarningHandler set_warning_handler(WarningHandler handler) { return warning_sink().replace(std::move(handler)); }
WarningHandler set_notice_handler(WarningHandler handler) { return notice_sink().replace(std::move(handler)); }

void warn(const std::string& message) { warning_sink().give(message); }
void notify(const std::string& message) { notice_sink().give(message); }

}  // namespace tokengraft
