#include "text/template/builtins.h"

#include <algorithm>
#include <ctime>
#include <map>

#include "text/template/limits.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

std::optional<std::string_view> text_if_given(const std::optional<Value>& value) {
  if (!value || value->is(Kind::none)) return std::nullopt;
  return value->text();
}

bool has_affix(std::string_view text, const Value& affix, bool at_start) {
  if (affix.is(Kind::tuple)) {
    return std::ranges::any_of(affix.items(), [&](const Value& one) { return has_affix(text, one, at_start); });
  }
  spend(affix.text().size() + kStepWork);
  return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
}

std::optional<Value> string_method(std::string_view name, const std::string& text, const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const auto [characters] = arguments.bind("chars");
    const auto action = name == "strip" ? strip : name == "lstrip" ? strip_left : strip_right;
    return Value::string(action(text, text_if_given(characters)));
  }
  if (name == "startswith" || name == "endswith") {
    return Value::boolean(has_affix(text, arguments.single("affix"), name == "startswith"));
  }
  if (name == "split") {
    const auto [separator, most] = arguments.bind("sep", "maxsplit");
    Items parts;
    for (const auto part : split(text, text_if_given(separator), most ? most->whole() : -1)) {
      parts.push_back(Value::string(part));
    }
    return Value::sequence(std::move(parts));
  }
  if (name == "replace") {
    const auto [from, to, most] = arguments.bind("old", "new", "count");
    return Value::string(
        replace(text, from.value_or(Value()).text(), to.value_or(Value()).text(), most ? most->whole() : -1));
  }
  if (name != "lower" && name != "upper" && name != "capitalize") return std::nullopt;
  arguments.bind();
  return Value::string(with_case(text, name == "lower"   ? Case::lower
                                       : name == "upper" ? Case::upper
                                                         : Case::capitalized));
}

std::optional<Value> dict_method(std::string_view name, const Entries& entries, const Arguments& arguments) {
  if (name == "get") {
    const auto [key, fallback] = arguments.bind("key", "default");
    const auto* found = find_entry(entries, key.value_or(Value()));
    return found != nullptr ? *found : fallback.value_or(Value::none());
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  arguments.bind();
  Items items;
  for (const auto& [key, value] : entries) {
    items.push_back(name == "keys" ? key : name == "values" ? value : Value::sequence({key, value}, Kind::tuple));
  }
  return Value::sequence(std::move(items), Kind::view);
}

Value range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const auto stop = (second ? *second : first.value_or(Value())).whole();
  const auto step = third ? third->whole() : 1;
  if (step == 0) fail(ErrorKind::usage, "a range's step is zero");
  Items items;
  for (auto at = second ? first.value_or(Value()).whole() : 0; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kMaxRange) fail(ErrorKind::limit, "a range passes the limit of ", kMaxRange, " items");
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::sequence(std::move(items), Kind::view);
}

Value dict(const Arguments& arguments) {
  const auto given = arguments.positional();
  if (given.size() > 1) refuse("a second argument without a name");
  auto entries = given.empty() ? Entries() : given[0].entries();
  for (std::size_t i = 0; i < arguments.keywords.size(); ++i) {
    set_entry(entries, Value::string(arguments.keywords[i]), arguments.values[given.size() + i]);
  }
  return Value::dict(std::move(entries));
}

Value time_now(const std::string& format) {
  // Python treats these three itself.
  for (const char* code : {"%f", "%z", "%Z"}) {
    if (find_text(format, code) != std::string::npos) refuse("the time format '", code, "'");
  }
  const auto now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  spend(text.size());
  const auto size = std::strftime(text.data(), text.size(), format.c_str(), &local);
  if (size == 0 && !format.empty()) refuse("the time format ", in_quotes(format));
  return Value::string({text.data(), size});
}

}  // namespace

void Arguments::bind(std::span<const std::string_view> parameters, std::span<std::optional<Value>> slots) const {
  const auto given = positional();
  if (given.size() > parameters.size()) refuse("argument ", parameters.size() + 1, " of this call");
  std::ranges::copy(given, slots.begin());
  for (std::size_t i = 0; i < keywords.size(); ++i) {
    spend(parameters.size() * (keywords[i].size() + 8));
    const std::size_t slot = std::ranges::find(parameters, keywords[i]) - parameters.begin();
    if (slot == parameters.size() || slots[slot]) refuse("the argument ", in_quotes(keywords[i]));
    slots[slot] = values[given.size() + i];
  }
}

Value Arguments::single(std::string_view name) const {
  const auto [value] = bind(name);
  if (!value) fail(ErrorKind::usage, "the argument '", name, "' is missing");
  return *value;
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Kind> kinds = {
      {"undefined", Kind::undefined}, {"none", Kind::none},     {"boolean", Kind::boolean}, {"integer", Kind::integer},
      {"float", Kind::real},          {"string", Kind::string}, {"mapping", Kind::dict}};
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="}, {"lt", "<"},  {"<", "<"},
      {"le", "<="},      {"<=", "<="}, {"gt", ">"},  {">", ">"},   {"ge", ">="}, {">=", ">="}, {"in", "in"}};
  const auto remainder = [&](const Value& divisor) { return arithmetic("%", subject, divisor).whole(); };
  if (const auto found = comparisons.find(name); found != comparisons.end()) {
    return compare(found->second, subject, arguments.single("other"));
  }
  if (name == "divisibleby") return remainder(arguments.single("num")) == 0;
  if (name == "sameas") {
    const auto other = arguments.single("other");
    if (!other.is(Kind::boolean) && !other.is(Kind::none)) refuse("'sameas' with ", other.description());
    return subject.kind() == other.kind() && equal(subject, other);
  }
  arguments.bind();
  if (const auto found = kinds.find(name); found != kinds.end()) return subject.is(found->second);
  if (name == "defined") return !subject.is(Kind::undefined);
  if (name == "true" || name == "false") return subject.is(Kind::boolean) && subject.truth() == (name == "true");
  if (name == "number") return subject.is_number();
  if (name == "odd" || name == "even") return remainder(Value::integer(2)) == (name == "odd" ? 1 : 0);
  const bool sequence =
      subject.is_indexed() || subject.is(Kind::string) || subject.is(Kind::dict) || subject.is(Kind::undefined);
  if (name == "sequence") return sequence;
  if (name == "iterable") return sequence || subject.is(Kind::view) || subject.is(Kind::generator);
  refuse("the test ", in_quotes(name));
}

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  std::optional<Value> result;
  if (subject.is(Kind::string)) result = string_method(name, subject.text(), arguments);
  if (subject.is(Kind::dict)) result = dict_method(name, subject.entries(), arguments);
  if (!result) refuse("the method ", in_quotes(name), " of ", subject.description());
  if (!subject.is_markup()) return *result;
  if (name == "replace" || name == "split") refuse("the method ", in_quotes(name), " of a string marked safe");
  return result->is(Kind::string) ? Value::markup(result->text()) : *result;
}

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now";
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return range(arguments);
  if (name == "dict") return dict(arguments);
  if (name == "strftime_now") return time_now(arguments.single("format").text());
  if (name != "raise_exception") refuse("the function ", in_quotes(name));
  fail(ErrorKind::usage,
       "the template rejects this conversation: ", printable(to_text(arguments.single("message")).substr(0, 1000)));
}

}  // namespace tokengraft::jinja
