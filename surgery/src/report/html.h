#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

namespace tokengraft {

/// Markup. Only string literals and other Html go in as they are: every other string is escaped, so it stays text.
class Html {
 public:
  Html() = default;

  template <class... Parts>
  explicit Html(const Parts&... parts) {
    add(parts...);
  }

  template <class... Parts>
  Html& add(const Parts&... parts) {
    (append(parts), ...);
    return *this;
  }

  [[nodiscard]] const std::string& markup() const { return markup_; }
  [[nodiscard]] bool empty() const { return markup_.empty(); }

 private:
  template <std::size_t Size>
  void append(const char (&literal)[Size]) {
    markup_ += literal;
  }
  void append(const Html& more) { markup_ += more.markup_; }
  void append(std::integral auto number) { markup_ += std::to_string(number); }
  void append(double coordinate);
  void append(std::string_view text);

  std::string markup_;
};

std::string with_decimals(double value, int decimals);

/// "49,152"
std::string with_commas(long long value);

}  // namespace tokengraft
