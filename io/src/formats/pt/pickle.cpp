#include "formats/pt/pickle.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <unordered_map>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

using Kind = PickleObject::Kind;

constexpr std::size_t kMaxNameBytes = 256;

std::uint64_t little_endian(std::string_view digits) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < digits.size(); ++i) value |= std::uint64_t{static_cast<std::uint8_t>(digits[i])} << 8 * i;
  return value;
}

/// Python's stack machine, which records each call where Python would make it.
class Parser {
 public:
  Parser(const Bytes& bytes, std::uint64_t offset, const std::string& what)
      : bytes_(bytes), what_(what), start_(offset), position_(offset), window_start_(offset) {}

  Pickle parse() && {
    while (true) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::STOP) break;
      step(opcode);
      require_within_limit(std::max({pickle_.objects.size(), stack_.size(), marks_.size(), memo_.size()}));
    }
    pickle_.root = &pop();
    pickle_.end = position_;
    return std::move(pickle_);
  }

 private:
  [[noreturn]] void damaged(std::string_view problem) const {
    fail(ErrorKind::damaged, what_, " is damaged: ", problem, " at byte ", position_, " of its pickle.");
  }

  void require_within_limit(std::size_t count) const {
    if (count > kMaxPickleValues) {
      fail(ErrorKind::limit, what_, " holds more than the limit of ", kMaxPickleValues, " pickled values.");
    }
  }

  /// Valid until the next read.
  std::string_view take(std::uint64_t count) {
    constexpr std::uint64_t kWindowBytes = 1 << 16;
    const std::uint64_t left = bytes_.size() - position_;
    if (count > left) damaged("it is cut short");
    if (position_ - start_ + count > kMaxPickleBytes) {
      fail(ErrorKind::limit, what_, " has a pickle longer than the limit of ", kMaxPickleBytes, " bytes.");
    }
    if (position_ + count > window_start_ + window_.size()) {
      window_.resize(std::min(left, std::max(count, kWindowBytes)));
      window_start_ = position_;
      bytes_.read(position_, std::as_writable_bytes(std::span(window_)));
    }
    position_ += count;
    return std::string_view(window_).substr(position_ - count - window_start_, count);
  }

  std::uint64_t number(int width) { return little_endian(take(width)); }

  std::string line() {
    std::string text;
    for (char next = take(1)[0]; next != '\n'; next = take(1)[0]) {
      if (text.size() == kMaxNameBytes) damaged("a name has no end");
      text += next;
    }
    return text;
  }

  PickleObject& top() {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) damaged("a value is missing");
    return *stack_.back();
  }

  PickleObject& pop() {
    PickleObject& object = top();
    stack_.pop_back();
    return object;
  }

  std::vector<const PickleObject*> pop_items(std::size_t count) {
    std::vector<const PickleObject*> items(count);
    while (count > 0) items[--count] = &pop();
    return items;
  }

  std::vector<const PickleObject*> pop_to_mark() {
    if (marks_.empty()) damaged("a mark is missing");
    auto items = pop_items(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void push(PickleObject object) { stack_.push_back(&pickle_.objects.emplace_back(std::move(object))); }
  void push_integer(std::uint64_t bits) { push({.kind = Kind::integer, .integer = static_cast<std::int64_t>(bits)}); }
  void push_text(Kind kind, int width) { push({.kind = kind, .text = std::string(take(number(width)))}); }
  void push_sequence(std::vector<const PickleObject*> items) {
    push({.kind = Kind::sequence, .items = std::move(items)});
  }

  void push_signed(std::string_view digits) {
    if (digits.size() > 8) return push({.kind = Kind::big_integer, .text = std::string(digits)});
    const std::uint64_t sign = digits.empty() ? 0 : std::uint64_t{1} << (8 * digits.size() - 1);
    push_integer((little_endian(digits) ^ sign) - sign);
  }

  /// Python 2 wrote integers past 32 bits in decimal.
  void push_decimal(const std::string& digits) {
    std::int64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc{}) damaged("a bad number");
    push({.kind = Kind::integer, .integer = value});
  }

  void push_real() {
    std::string digits(take(8));
    std::ranges::reverse(digits);
    push({.kind = Kind::real, .real = std::bit_cast<double>(little_endian(digits))});
  }

  void push_global(const std::string& module, const std::string& name) {
    if (module.size() + name.size() > kMaxNameBytes) damaged("a name is too long");
    push({.kind = Kind::global, .text = (module == "__builtin__" ? "builtins" : module) + '.' + name});
  }

  void push_named_global() {
    const std::string module = line();
    push_global(module, line());
  }

  const PickleObject& pop_arguments() {
    const PickleObject& arguments = pop();
    if (arguments.kind != Kind::sequence) damaged("arguments are not a tuple");
    return arguments;
  }

  static std::string name_of(const PickleObject& callee) {
    return callee.kind == Kind::global ? callee.text : "<unnamed>";
  }

  void apply(Kind kind) {
    const PickleObject& arguments = pop_arguments();
    std::string name = name_of(pop());
    if (kind == Kind::call) require_data_builder(name, what_);
    push({.kind = kind, .text = std::move(name), .arguments = &arguments});
  }

  /// INST and OBJ, which call the first of `items` with the rest.
  void call_first(std::vector<const PickleObject*> items) {
    if (items.empty()) damaged("a value is missing");
    push({.kind = Kind::global, .text = name_of(*items.front())});
    push_sequence({items.begin() + 1, items.end()});
    apply(Kind::call);
  }

  void extend(Kind container, const std::vector<const PickleObject*>& items) {
    PickleObject& target = top();
    const bool keyed = container == Kind::dict;
    const bool is_object = target.kind == Kind::call || target.kind == Kind::instance;
    if (target.kind != container && !(is_object && (target.items.empty() || target.keyed == keyed))) {
      damaged("items go into something that holds none");
    }
    if (keyed && items.size() % 2 != 0) damaged("a key has no value");
    require_within_limit(item_count_ += items.size() / (keyed ? 2 : 1));
    target.keyed = keyed;
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(std::uint64_t key) { memo_[key] = &top(); }

  void recall(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) damaged("a reference leads nowhere");
    stack_.push_back(found->second);
  }

  void step(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case PROTO: if (number(1) > 5) damaged("the protocol is newer than 5"); return;
      case FRAME: take(8); return;
      case MARK: return marks_.push_back(stack_.size());
      case POP: case BUILD: pop(); return;  // BUILD sets an object's attributes, which are not kept.
      case POP_MARK: pop_to_mark(); return;
      case BINPUT: return remember(number(1));
      case LONG_BINPUT: return remember(number(4));
      case MEMOIZE: return remember(memo_.size());
      case BINGET: return recall(number(1));
      case LONG_BINGET: return recall(number(4));

      case NONE: return push({});
      case NEWTRUE: case NEWFALSE: return push({.kind = Kind::boolean, .integer = opcode == NEWTRUE ? 1 : 0});
      case INT: return push_decimal(line());
      case BININT: return push_signed(take(4));
      case BININT1: return push_integer(number(1));
      case BININT2: return push_integer(number(2));
      case LONG1: return push_signed(take(number(1)));
      case LONG4: return push_signed(take(number(4)));
      case BINFLOAT: return push_real();
      case SHORT_BINUNICODE: case SHORT_BINSTRING: return push_text(Kind::string, 1);
      case BINUNICODE: case BINSTRING: return push_text(Kind::string, 4);
      case BINUNICODE8: return push_text(Kind::string, 8);
      case SHORT_BINBYTES: return push_text(Kind::bytes, 1);
      case BINBYTES: return push_text(Kind::bytes, 4);
      case BINBYTES8: case BYTEARRAY8: return push_text(Kind::bytes, 8);

      case EMPTY_TUPLE: case EMPTY_LIST: case EMPTY_SET: return push_sequence({});
      case TUPLE1: return push_sequence(pop_items(1));
      case TUPLE2: return push_sequence(pop_items(2));
      case TUPLE3: return push_sequence(pop_items(3));
      case TUPLE: case FROZENSET: return push_sequence(pop_to_mark());
      case APPEND: return extend(Kind::sequence, pop_items(1));
      case APPENDS: case ADDITEMS: return extend(Kind::sequence, pop_to_mark());
      case EMPTY_DICT: return push({.kind = Kind::dict, .keyed = true});
      case SETITEM: return extend(Kind::dict, pop_items(2));
      case SETITEMS: return extend(Kind::dict, pop_to_mark());

      case GLOBAL: return push_named_global();
      case STACK_GLOBAL: { const auto parts = pop_items(2); return push_global(parts[0]->text, parts[1]->text); }
      case REDUCE: return apply(Kind::call);
      case NEWOBJ: return apply(Kind::instance);
      case NEWOBJ_EX: pop(); return apply(Kind::instance);
      case OBJ: return call_first(pop_to_mark());
      case INST: {
        auto items = pop_to_mark();
        push_named_global();
        items.insert(items.begin(), &pop());
        return call_first(std::move(items));
      }
      case BINPERSID: return push({.kind = Kind::persistent, .arguments = &pop_arguments()});
      case STOP: break;
    }
    // clang-format on
    damaged(concat("opcode ", static_cast<int>(opcode), " is not one that torch.save writes in protocols 2 to 5,"));
  }

  const Bytes& bytes_;
  const std::string& what_;
  std::uint64_t start_;
  std::uint64_t position_;
  std::uint64_t window_start_;
  std::string window_;

  Pickle pickle_;
  std::vector<PickleObject*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, PickleObject*> memo_;
  std::size_t item_count_ = 0;
};

}  // namespace

Pickle parse_pickle(const Bytes& bytes, std::uint64_t offset, const std::string& what) {
  return Parser(bytes, offset, what).parse();
}

}  // namespace tokengraft
