#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "text/template/builtins.h"
#include "text/template/limits.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

bool is_set(const std::optional<Value>& flag) { return flag && flag->truth(); }
bool is_given(const std::optional<Value>& value) { return value && !value->is(Kind::none); }

/// What an `attribute` argument such as "function.name" selects.
Value follow(Value item, const std::optional<Value>& path) {
  if (!is_given(path)) return item;
  if (!path->is(Kind::string)) return item_of(item, *path);
  for (const auto part : split(path->text(), ".", -1)) {
    std::uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    const bool is_index = error == std::errc{} && end == part.data() + part.size();
    item = item_of(item, is_index ? Value::integer(index) : Value::string(part));
  }
  return item;
}

Value sort_key(const Value& value, const std::optional<Value>& case_sensitive) {
  return value.is(Kind::string) && !is_set(case_sensitive) ? Value::string(with_case(value.text(), Case::lower))
                                                           : value;
}

Value sorted(const Value& list, const std::optional<Value>& path, const std::optional<Value>& case_sensitive,
             bool reverse) {
  Entries keyed;
  for (const auto& item : list.items()) {
    spend(2 * kStepWork);
    keyed.emplace_back(sort_key(follow(item, path), case_sensitive), item);
  }
  std::ranges::stable_sort(
      keyed, [&](const auto& a, const auto& b) { return reverse ? less(b.first, a.first) : less(a.first, b.first); });
  Items items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return Value::sequence(std::move(items));
}

Value tojson(const Value& subject, const Arguments& arguments) {
  const auto [ascii, indent, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = is_set(ascii), .sort_keys = is_set(sort_keys)};
  if (is_given(indent)) {
    style.indent = to_text(indent->is_whole() ? arithmetic("*", Value::string(" "), *indent) : *indent);
    style.item_separator = ",";
  }
  if (is_given(separators)) {
    if (separators->items().size() != 2) separators->fail_expecting("two separators");
    style.item_separator = to_text(separators->items()[0]);
    style.key_separator = to_text(separators->items()[1]);
  }
  return Value::string(to_json(subject, style));
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  const auto list = subject.iterate();
  std::string text;
  for (const auto& item : list.items()) {
    if (separator && &item != &list.items().front()) print(text, *separator);
    print(text, follow(item, path));
  }
  return Value::string(text);
}

/// The arguments after the first `count`.
Arguments after(const Arguments& arguments, std::size_t count) {
  if (arguments.positional().size() < count) fail(ErrorKind::usage, "an argument is missing");
  return {arguments.values.subspan(count), arguments.keywords};
}

Value map(const Value& subject, const Arguments& arguments) {
  const auto list = subject.truth() ? subject.iterate() : Value::sequence({});
  Items items;
  for (const auto& item : list.items()) {
    spend(kStepWork);
    if (arguments.positional().empty()) {
      const auto [path, fallback] = arguments.bind("attribute", "default");
      const auto value = follow(item, path);
      items.push_back(value.is(Kind::undefined) && is_given(fallback) ? *fallback : value);
    } else {
      if (arguments.values[0].text() == "map") refuse("mapping 'map'");
      items.push_back(apply_filter(arguments.values[0].text(), item, after(arguments, 1)));
    }
  }
  return Value::sequence(std::move(items), Kind::generator);
}

template <bool kWanted, bool kByAttribute>
Value select(const Value& subject, const Arguments& arguments) {
  const auto test = after(arguments, kByAttribute ? 1 : 0);
  const auto list = subject.truth() ? subject.iterate() : Value::sequence({});
  Items items;
  for (const auto& item : list.items()) {
    spend(kStepWork);
    const auto value = kByAttribute ? follow(item, arguments.values[0]) : item;
    const bool passes = test.values.empty() ? value.truth() : apply_test(test.values[0].text(), value, after(test, 1));
    if (passes == kWanted) items.push_back(item);
  }
  return Value::sequence(std::move(items), Kind::generator);
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const auto list = subject.iterate();
  Entries seen;
  Items items;
  for (const auto& item : list.items()) {
    set_entry(seen, sort_key(follow(item, path), case_sensitive), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return Value::sequence(std::move(items), Kind::generator);
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  if (path && to_text(*path).find(',') != std::string::npos) refuse("sorting by several attributes");
  return sorted(subject.iterate(), path, case_sensitive, is_set(reverse));
}

Value dictsort(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive] = arguments.bind("case_sensitive");
  return sorted(call_method("items", subject, {}), Value::integer(0), case_sensitive, false);
}

Value default_of(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  if (!subject.is(Kind::undefined) && (!is_set(if_false) || subject.truth())) return subject;
  return fallback.value_or(Value::string(""));
}

Value replace_text(const Value& subject, const Arguments& arguments) {
  const auto [from, to, most] = arguments.bind("old", "new", "count");
  if (!from || !to) fail(ErrorKind::usage, "'replace' needs the old and the new text");
  return Value::string(replace(to_text(subject), to_text(*from), to_text(*to), is_given(most) ? most->whole() : -1));
}

Value as_string(const Value& subject) { return subject.is(Kind::string) ? subject : Value::string(to_text(subject)); }

Value as_integer(const Value& subject) {
  if (subject.is_whole()) return Value::integer(subject.whole());
  if (subject.is(Kind::real) && std::abs(subject.number()) < 9e18) {
    return Value::integer(static_cast<std::int64_t>(subject.number()));
  }
  const auto text = to_text(subject);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) refuse("'int' of ", in_quotes(text));
  return Value::integer(number);
}

std::optional<Value> filter_without_arguments(std::string_view name, const Value& subject) {
  if (name == "length" || name == "count") return Value::integer(static_cast<std::int64_t>(subject.length()));
  if (name == "string") return as_string(subject);
  if (name == "safe") return Value::markup(to_text(subject));
  if (name == "list") return subject.iterate();
  if (name == "int") return as_integer(subject);
  if (name == "float") return Value::real(subject.number());
  if (name == "first" || name == "last") return item_of(subject.iterate(), Value::integer(name == "first" ? 0 : -1));
  if (name == "lower" || name == "upper" || name == "capitalize") return call_method(name, as_string(subject), {});
  if (name == "items") {
    return Value::sequence(subject.is(Kind::undefined) ? Items() : call_method(name, subject, {}).items(),
                           Kind::generator);
  }
  if (name != "reverse") return std::nullopt;
  const bool is_text = subject.is(Kind::string);
  const auto reversed =
      slice_of(is_text ? subject : subject.iterate(), Value::none(), Value::none(), Value::integer(-1));
  return is_text ? reversed : Value::sequence(reversed.items(), Kind::generator);
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> filters = {
      {"d", default_of},
      {"default", default_of},
      {"dictsort", dictsort},
      {"join", join},
      {"map", map},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"replace", replace_text},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"tojson", tojson},
      {"unique", unique}};
  if (name == "trim") return call_method("strip", as_string(subject), arguments);
  if (const auto found = filters.find(name); found != filters.end()) return found->second(subject, arguments);
  const auto result = filter_without_arguments(name, subject);
  if (!result) refuse("the filter ", in_quotes(name));
  arguments.bind();
  return *result;
}

}  // namespace tokengraft::jinja
