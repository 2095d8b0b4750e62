#pragma once

#include <optional>
#include <string>

#include "text/template/value.h"

namespace tokengraft::jinja {

/// Appends Python's `str(value)`.
void print(std::string& out, const Value& value);
std::string to_text(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

/// Python's `json.dumps`.
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace tokengraft::jinja
