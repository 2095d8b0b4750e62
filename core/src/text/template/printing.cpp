#include "text/template/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>

#include <utf8proc.h>

#include "tokengraft/core/utf8.h"

#include "text/template/limits.h"

namespace tokengraft::jinja {
namespace {

std::string float_text(double value) {
  if (!std::isfinite(value)) refuse("printing a number that is not finite");
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 64> digits{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

void append_escape(std::string& out, char letter, int width, std::int32_t code) {
  std::array<char, 16> escape{};
  std::snprintf(escape.data(), escape.size(), "\\%c%0*x", letter, width, static_cast<unsigned>(code));
  spend(kStepWork);
  append(out, escape.data());
}

/// Writes `text` between quotes. `escape_other` may write a character itself, and says whether it did.
template <class Escape>
void append_quoted(std::string& out, std::string_view text, char quote, Escape escape_other) {
  append(out, {&quote, 1});
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (code == quote || code == '\\') append(out, "\\");
    if (code == '\n' || code == '\r' || code == '\t') {
      append(out, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t");
    } else if (!escape_other(code)) {
      append(out, text.substr(0, size));
    }
    text.remove_prefix(size);
  }
  append(out, {&quote, 1});
}

bool is_printable(std::int32_t code) {
  const char group = utf8proc_category_string(code)[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

void print_repr(std::string& out, const Value& value) {
  if (value.is(Kind::undefined)) return append(out, "Undefined");
  if (!value.is(Kind::string)) return print(out, value);
  const auto& text = value.text();
  const bool double_quotes = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
  append_quoted(out, text, double_quotes ? '"' : '\'', [&](std::int32_t code) {
    if (is_printable(code)) return false;
    const int width = code < 0x100 ? 2 : code < 0x10000 ? 4 : 8;
    append_escape(out, width == 2 ? 'x' : width == 4 ? 'u' : 'U', width, code);
    return true;
  });
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    spend(kStepWork);
    if (value.is(Kind::string)) return write_string(value.text());
    if (value.is_indexed()) return write_each("[", value.items(), "]", [&](const Value& item) { write(item); });
    if (!value.is(Kind::dict)) return append(out, scalar_text(value));
    auto entries = value.entries();
    if (style_.sort_keys) std::ranges::stable_sort(entries, less, &Entries::value_type::first);
    write_each("{", entries, "}", [&](const auto& entry) {
      write_string(entry.first.is(Kind::string) ? entry.first.text() : scalar_text(entry.first));
      append(out, style_.key_separator);
      write(entry.second);
    });
  }

  std::string out;

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.truth() ? "true" : "false";
    if (!value.is_number()) value.fail_expecting("something that JSON can hold");
    return to_text(value);
  }

  void write_string(std::string_view text) {
    append_quoted(out, text, '"', [&](std::int32_t code) {
      if (code >= ' ' && (code < 0x7F || !style_.ensure_ascii)) return false;
      if (code == '\b' || code == '\f') {
        append(out, code == '\b' ? "\\b" : "\\f");
      } else if (code < 0x10000) {
        append_escape(out, 'u', 4, code);
      } else {
        append_escape(out, 'u', 4, 0xD800 + ((code - 0x10000) >> 10));
        append_escape(out, 'u', 4, 0xDC00 + (code & 0x3FF));
      }
      return true;
    });
  }

  template <class Elements, class Write>
  void write_each(std::string_view open, const Elements& elements, std::string_view close, Write write_one) {
    append(out, open);
    ++depth_;
    for (const auto& element : elements) {
      if (&element != &elements.front()) append(out, style_.item_separator);
      break_line();
      write_one(element);
    }
    --depth_;
    if (!elements.empty()) break_line();
    append(out, close);
  }

  void break_line() {
    if (!style_.indent) return;
    append(out, "\n");
    for (int level = 0; level < depth_; ++level) append(out, *style_.indent);
  }

  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

void print(std::string& out, const Value& value) {
  spend(kStepWork);
  switch (value.kind()) {
    case Kind::undefined:
      return;
    case Kind::none:
      return append(out, "None");
    case Kind::boolean:
      return append(out, value.truth() ? "True" : "False");
    case Kind::integer:
      return append(out, std::to_string(value.whole()));
    case Kind::real:
      return append(out, value.digits() != nullptr ? *value.digits() : float_text(value.number()));
    case Kind::string:
      return append(out, value.text());
    case Kind::list:
    case Kind::tuple:
      append(out, value.is(Kind::list) ? "[" : "(");
      for (const auto& item : value.items()) {
        if (&item != &value.items().front()) append(out, ", ");
        print_repr(out, item);
      }
      return append(out, value.is(Kind::list) ? "]" : value.length() == 1 ? ",)" : ")");
    case Kind::dict:
      append(out, "{");
      for (const auto& entry : value.entries()) {
        if (&entry != &value.entries().front()) append(out, ", ");
        print_repr(out, entry.first);
        append(out, ": ");
        print_repr(out, entry.second);
      }
      return append(out, "}");
    default:
      refuse("printing ", value.description());
  }
}

std::string to_text(const Value& value) {
  std::string text;
  print(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.out);
}

}  // namespace tokengraft::jinja
