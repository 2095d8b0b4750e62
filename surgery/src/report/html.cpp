#include "report/html.h"

#include <iomanip>

#include "tokengraft/core/error.h"

namespace tokengraft {

void Html::append(double coordinate) { markup_ += with_decimals(coordinate, 1); }

void Html::append(std::string_view text) {
  for (const char c : printable(text)) {
    if (std::string_view("<>&\"'").find(c) == std::string_view::npos) {
      markup_ += c;
    } else {
      markup_ += "&#" + std::to_string(c) + ';';
    }
  }
}

std::string with_decimals(double value, int decimals) { return concat(std::fixed, std::setprecision(decimals), value); }

std::string with_commas(long long value) {
  auto digits = std::to_string(value);
  for (auto at = std::ssize(digits) - 3; at > (value < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

}  // namespace tokengraft
