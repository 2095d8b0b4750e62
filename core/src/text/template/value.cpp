#include "text/template/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <limits>

#include "tokengraft/core/utf8.h"

#include "text/template/limits.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

struct Sequence {
  Items items;
  mutable bool read = false;  ///< Set only on generators, which no two renderings share.
};

Value convert(const OrderedJson& json, int& depth) {
  const Level level(depth);
  spend(kStepWork);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    return Value::long_integer(json.dump());
  }
  if (const auto digits = long_integer(json)) return Value::long_integer(*digits);
  if (json.is_number()) return Value::integer(json.get<std::int64_t>());
  if (json.is_string()) {
    require_utf8(json.get_ref<const std::string&>(), "a string");
    return Value::string(json.get_ref<const std::string&>());
  }
  if (json.is_array()) {
    Items items;
    for (const auto& item : json) items.push_back(convert(item, depth));
    return Value::sequence(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  Entries entries;
  for (const auto& [key, item] : json.get_ref<const OrderedJson::object_t&>()) {
    require_utf8(key, "a key");
    entries.emplace_back(Value::string(key), convert(item, depth));
  }
  return Value::dict(std::move(entries));
}

}  // namespace

Value Value::real(double value) { return {Kind::real, std::bit_cast<std::int64_t>(value)}; }

Value Value::long_integer(std::string_view digits) {
  const auto text = std::make_shared<const std::string>(digits);
  return {Kind::real, std::bit_cast<std::int64_t>(std::strtod(text->c_str(), nullptr)), text};
}

Value Value::string(std::string_view text) {
  spend(kStepWork);
  auto content = std::make_shared<std::string>();
  append(*content, text);
  return {Kind::string, 0, std::move(content)};
}

Value Value::markup(std::string_view text) { return {Kind::string, 1, string(text).content_}; }

Value Value::sequence(Items items, Kind kind) {
  spend(kStepWork + items.capacity() * sizeof(Value));
  int depth = 0;
  for (const auto& item : items) depth = std::max(depth, item.depth_);
  require_nesting(depth + 1);
  return {kind, 0, std::make_shared<Sequence>(Sequence{std::move(items)}), depth + 1};
}

Value Value::dict(Entries entries) {
  spend(kStepWork + entries.capacity() * 2 * sizeof(Value));
  int depth = 0;
  for (const auto& [key, item] : entries) depth = std::max({depth, key.depth_, item.depth_});
  require_nesting(depth + 1);
  return {Kind::dict, -1, std::make_shared<Entries>(std::move(entries)), depth + 1};
}

Value Value::loop(const Value& sequence, std::size_t index) {
  return {Kind::loop, static_cast<std::int64_t>(index), sequence.content_, sequence.depth_};
}

Value Value::of_json(const OrderedJson& json) {
  int depth = 0;
  return convert(json, depth);
}

Value Value::as_message(std::size_t index) const { return {kind_, static_cast<std::int64_t>(index), content_, depth_}; }

std::optional<std::size_t> Value::message_index() const {
  if (!is(Kind::dict) || number_ < 0) return std::nullopt;
  return number_;
}

bool Value::truth() const {
  if (is(Kind::undefined) || is(Kind::none)) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::string)) return !text().empty();
  if (is_indexed() || is(Kind::view) || is(Kind::dict)) return length() != 0;
  return true;
}

std::int64_t Value::whole() const {
  if (!is_whole()) fail_expecting("an integer");
  return number_;
}

double Value::number() const {
  if (!is_number()) fail_expecting("a number");
  return is_whole() ? static_cast<double>(number_) : std::bit_cast<double>(number_);
}

const std::string& Value::text() const {
  if (!is(Kind::string)) fail_expecting("a string");
  return *static_cast<const std::string*>(content_.get());
}

const Items& Value::items() const {
  if (!is_indexed() && !is(Kind::view) && !is(Kind::loop)) fail_expecting("a list");
  return static_cast<const Sequence*>(content_.get())->items;
}

const Entries& Value::entries() const {
  if (!is(Kind::dict)) fail_expecting("a dict");
  return *static_cast<const Entries*>(content_.get());
}

Value Value::iterate() const {
  Items items;
  if (is(Kind::string)) {
    for (const auto character : characters_of(text())) items.push_back(string(character));
  } else if (is(Kind::dict)) {
    for (const auto& entry : entries()) items.push_back(entry.first);
  } else if (is_indexed() || is(Kind::view) || is(Kind::generator)) {
    const auto& shared = *static_cast<const Sequence*>(content_.get());
    if (is(Kind::generator) && std::exchange(shared.read, true)) refuse("reading a generator twice");
    return {Kind::list, 0, content_, depth_};
  } else if (!is(Kind::undefined)) {
    fail_expecting("something to loop over");
  }
  return sequence(std::move(items));
}

std::size_t Value::length() const {
  if (is(Kind::undefined)) return 0;
  if (is(Kind::string)) return count_characters(text());
  return is(Kind::dict) ? entries().size() : items().size();
}

std::string Value::description() const {
  if (is(Kind::undefined) && content_) {
    return "the undefined " + in_quotes(*static_cast<const std::string*>(content_.get()));
  }
  constexpr std::array kNames = {"an undefined value",
                                 "none",
                                 "a boolean",
                                 "an integer",
                                 "a float",
                                 "a string",
                                 "a list",
                                 "a tuple",
                                 "a view",
                                 "a generator",
                                 "a dict",
                                 "a namespace",
                                 "a loop",
                                 "a macro",
                                 "a function"};
  return kNames.at(static_cast<std::size_t>(kind_));
}

void Value::fail_expecting(std::string_view expected) const {
  fail(ErrorKind::usage, "expected ", expected, ", but found ", description());
}

bool equal(const Value& a, const Value& b) {
  spend(16);
  if (a.is_whole() && b.is_whole()) return a.whole() == b.whole();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::undefined) || a.is(Kind::none)) return true;
  if (a.is(Kind::string)) {
    if (a.text().size() == b.text().size()) spend(a.text().size());
    return a.text() == b.text();
  }
  if (a.is_indexed()) return std::ranges::equal(a.items(), b.items(), equal);
  if (!a.is(Kind::dict)) refuse("comparing ", a.description());
  return a.length() == b.length() && std::ranges::all_of(a.entries(), [&](const auto& entry) {
           const auto* other = find_entry(b.entries(), entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

bool less(const Value& a, const Value& b) {
  spend(16);
  if (a.is_whole() && b.is_whole()) return a.whole() < b.whole();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.is(Kind::string) && b.is(Kind::string)) {
    spend(std::min(a.text().size(), b.text().size()));
    return a.text() < b.text();
  }
  if (!a.is_indexed() || a.kind() != b.kind()) {
    fail(ErrorKind::usage, "cannot order ", a.description(), " and ", b.description());
  }
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
  return right != b.items().end() && (left == a.items().end() || less(*left, *right));
}

const Value* find_entry(const Entries& entries, const Value& key) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return equal(entry.first, key); });
  return found == entries.end() ? nullptr : &found->second;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  for (auto& entry : entries) {
    if (!equal(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(key, std::move(value));
}

}  // namespace tokengraft::jinja
