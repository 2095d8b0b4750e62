#include "text/template/operators.h"

#include <algorithm>
#include <limits>
#include <set>

#include "text/template/limits.h"
#include "text/template/printing.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

Value whole_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  bool overflow = false;
  if (symbol == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (a == std::numeric_limits<std::int64_t>::min()) {
    overflow = true;
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);  // Python rounds down.
    result = symbol == "//" ? a / b - (rounded_up ? 1 : 0) : a % b + (rounded_up ? b : 0);
  }
  if (overflow) refuse("an integer past 64 bits");
  return Value::integer(result);
}

Value number_arithmetic(std::string_view symbol, const Value& a, const Value& b) {
  if ((symbol[0] == '/' || symbol == "%") && b.number() == 0) fail(ErrorKind::usage, "division by zero");
  if (symbol == "/") return Value::real(a.number() / b.number());
  if (a.is_whole() && b.is_whole()) return whole_arithmetic(symbol, a.whole(), b.whole());
  if (symbol == "+") return Value::real(a.number() + b.number());
  if (symbol == "-") return Value::real(a.number() - b.number());
  if (symbol != "*") refuse("'", symbol, "' on floats");
  return Value::real(a.number() * b.number());
}

std::string as_html(const Value& value) {
  std::string text = value.text();
  if (value.is_markup()) return text;
  for (const auto& [from, to] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = replace(text, from, to, -1);
  }
  return text;
}

Value repeat(const Value& subject, std::int64_t times) {
  if (!subject.truth()) return subject;
  std::string text;
  Items items;
  for (; times > 0; --times) {
    if (subject.is(Kind::string)) {
      spend(8);
      append(text, subject.text());
    } else {
      spend(2 * subject.length() * sizeof(Value));
      items.insert(items.end(), subject.items().begin(), subject.items().end());
    }
  }
  return subject.is(Kind::string) ? Value::string(text) : Value::sequence(std::move(items), subject.kind());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) return find_text(whole.text(), part.text()) != std::string::npos;
  if (whole.is(Kind::dict)) return find_entry(whole.entries(), part) != nullptr;
  const auto list = whole.iterate();
  return std::ranges::any_of(list.items(), [&](const Value& item) { return equal(item, part); });
}

/// Only the methods whose names a template might also use as keys.
bool has_method(const Value& subject, std::string_view name) {
  static const std::set<std::string_view> of_dicts = {"copy", "get", "items", "keys", "values"};
  static const std::set<std::string_view> of_strings = {"center",  "count", "find",  "format", "index", "lower",
                                                        "replace", "split", "strip", "title",  "upper"};
  if (subject.is(Kind::dict)) return of_dicts.contains(name);
  if (subject.is(Kind::string)) return of_strings.contains(name);
  return subject.is_indexed() && (name == "count" || name == "index");
}

Value loop_attribute(const Value& loop, std::string_view name) {
  const auto& items = loop.items();
  const auto count = std::ssize(items);
  const auto index = static_cast<std::int64_t>(loop.index());
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index == count - 1);
  if (name == "length") return Value::integer(count);
  if (name == "revindex") return Value::integer(count - index);
  if (name == "revindex0") return Value::integer(count - index - 1);
  if (name == "previtem") return index > 0 ? items[index - 1] : Value();
  if (name == "nextitem") return index + 1 < count ? items[index + 1] : Value();
  refuse("the loop attribute ", in_quotes(name));
}

template <class Element>
std::vector<Element> sliced(const std::vector<Element>& all, const Value& start, const Value& stop, const Value& step) {
  const auto count = std::ssize(all);
  const auto stride = step.is(Kind::none) ? 1 : std::clamp<std::int64_t>(step.whole(), -count - 1, count + 1);
  if (stride == 0) fail(ErrorKind::usage, "a slice's step is zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = lowest + count;
  const auto position = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    return std::clamp<std::int64_t>(bound.whole() < 0 ? bound.whole() + count : bound.whole(), lowest, highest);
  };
  const auto end = position(stop, stride > 0 ? highest : lowest);
  std::vector<Element> chosen;
  for (auto at = position(start, stride > 0 ? lowest : highest); stride > 0 ? at < end : at > end; at += stride) {
    chosen.push_back(all[at]);
  }
  return chosen;
}

}  // namespace

Value arithmetic(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "negative") return a.is_whole() ? whole_arithmetic("-", 0, a.whole()) : Value::real(-a.number());
  if (symbol == "~") return Value::string(to_text(a) + to_text(b));
  if (a.is_number() && b.is_number()) return number_arithmetic(symbol, a, b);
  if (symbol == "+" && a.is(Kind::string) && b.is(Kind::string)) {
    if (a.is_markup() || b.is_markup()) return Value::markup(as_html(a) + as_html(b));
    return Value::string(a.text() + b.text());
  }
  if (symbol == "+" && a.is_indexed() && a.kind() == b.kind()) {
    auto items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value::sequence(std::move(items), a.kind());
  }
  if (symbol == "*" && (a.is(Kind::string) || a.is_indexed())) return repeat(a, b.whole());
  if (symbol == "*" && (b.is(Kind::string) || b.is_indexed())) return repeat(b, a.whole());
  if (symbol == "%" && a.is(Kind::string)) refuse("formatting with '%'");
  fail(ErrorKind::usage, "cannot apply '", symbol, "' to ", a.description(), " and ", b.description());
}

bool compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "!=") return equal(a, b) == (symbol == "==");
  if (symbol.ends_with("in")) return contains(b, a) == (symbol == "in");
  return (symbol[0] == '<' ? less(a, b) : less(b, a)) || (symbol.ends_with('=') && equal(a, b));
}

Value item_of(const Value& subject, const Value& key) {
  if (subject.is(Kind::undefined)) fail(ErrorKind::usage, "cannot look inside ", subject.description());
  if (subject.is(Kind::view) || subject.is(Kind::space)) refuse("a subscript of ", subject.description());
  if (subject.is(Kind::loop)) return loop_attribute(subject, key.text());
  if (subject.is(Kind::dict)) {
    if (const auto* found = find_entry(subject.entries(), key)) return *found;
  }
  if (key.is(Kind::string)) return has_method(subject, key.text()) ? Value::function() : Value();
  if (!key.is_whole() || !(subject.is_indexed() || subject.is(Kind::string))) return {};
  const auto count = static_cast<std::int64_t>(subject.length());
  const auto index = key.whole() < 0 ? key.whole() + count : key.whole();
  if (index < 0 || index >= count) return {};
  if (subject.is_indexed()) return subject.items()[index];
  const auto character = characters_of(subject.text())[index];
  return subject.is_markup() ? Value::markup(character) : Value::string(character);
}

Value attribute_of(const Value& subject, const Value& name) {
  return has_method(subject, name.text()) ? Value::function() : item_of(subject, name);
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (subject.is_indexed()) return Value::sequence(sliced(subject.items(), start, stop, step), subject.kind());
  if (!subject.is(Kind::string)) subject.fail_expecting("a list or a string to slice");
  std::string text;
  for (const auto character : sliced(characters_of(subject.text()), start, stop, step)) text += character;
  return subject.is_markup() ? Value::markup(text) : Value::string(text);
}

}  // namespace tokengraft::jinja
