#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft::jinja {

class Value;
struct Statement;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  view,       ///< A range, or a dict's keys, values or items.
  generator,  ///< What `map` or `select` gives: always true, without a length, and read once.
  dict,
  space,  ///< A `namespace()`: the only thing that a template can change.
  loop,
  macro,
  function,  ///< A built-in function or method, named but not called.
};

/// A Python value as a template sees it. Copies share their content, and making one spends work.
class Value {
 public:
  Value() = default;
  /// `name` is for errors, and must outlive the value.
  static Value undefined(const std::string* name) { return {Kind::undefined, 0, borrowed(name)}; }
  static Value none() { return {Kind::none}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {Kind::integer, value}; }
  static Value real(double value);
  /// An integer past 64 bits. It prints as its digits, and computes as a real.
  static Value long_integer(std::string_view digits);
  static Value string(std::string_view text);
  /// What the `safe` filter gives: a string that escapes, as HTML, any that is added to it.
  static Value markup(std::string_view text);
  static Value sequence(Items items, Kind kind = Kind::list);
  static Value dict(Entries entries);
  /// The renderer owns namespaces, so that one that holds itself is still freed.
  static Value space(std::size_t index) { return {Kind::space, static_cast<std::int64_t>(index)}; }
  static Value loop(const Value& sequence, std::size_t index);
  static Value macro(const Statement* definition) { return {Kind::macro, 0, borrowed(definition)}; }
  static Value function() { return {Kind::function}; }
  static Value of_json(const OrderedJson& json);

  /// This dict, known through any slice or filter as the conversation's message `index`.
  [[nodiscard]] Value as_message(std::size_t index) const;
  [[nodiscard]] std::optional<std::size_t> message_index() const;

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Kind::real); }
  [[nodiscard]] bool is_indexed() const { return is(Kind::list) || is(Kind::tuple); }
  [[nodiscard]] bool is_markup() const { return is(Kind::string) && number_ != 0; }
  [[nodiscard]] bool truth() const;

  /// Null unless this is a long integer.
  [[nodiscard]] const std::string* digits() const {
    return is(Kind::real) ? static_cast<const std::string*>(content_.get()) : nullptr;
  }

  /// These throw for a value of another kind.
  [[nodiscard]] std::int64_t whole() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const Items& items() const;
  [[nodiscard]] const Entries& entries() const;

  /// Of a namespace or a loop.
  [[nodiscard]] std::size_t index() const { return number_; }
  [[nodiscard]] const Statement& definition() const { return *static_cast<const Statement*>(content_.get()); }

  /// The list that a `for` loop would visit.
  [[nodiscard]] Value iterate() const;
  [[nodiscard]] std::size_t length() const;

  /// For errors: "a list", or "the undefined 'name'".
  [[nodiscard]] std::string description() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  using Content = std::shared_ptr<const void>;
  Value(Kind kind, std::int64_t number = 0, Content content = {}, int depth = 0)
      : kind_(kind), depth_(depth), number_(number), content_(std::move(content)) {}
  static Content borrowed(const void* target) { return {Content(), target}; }

  Kind kind_ = Kind::undefined;
  int depth_ = 0;
  std::int64_t number_ = 0;
  Content content_;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

/// Null if there is no such key.
const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

}  // namespace tokengraft::jinja
