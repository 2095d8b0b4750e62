#include "text/tokenizer/regex_dialect.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tokengraft/core/error.h"

#include "text/tokenizer/characters.h"

namespace tokengraft::tokenizing {
namespace {

/// The members of `\w`, to go between brackets.
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";

class Translator {
 public:
  Translator(std::string_view pattern, const std::function<bool(const std::string&)>& compiles)
      : pattern_(pattern), rest_(pattern), compiles_(compiles) {}

  std::string translate() && {
    while (!rest_.empty()) step();
    out_.append(open_options_, ')');
    return std::move(out_);
  }

 private:
  struct Group {
    std::size_t start;
    std::size_t open_options;
  };

  [[noreturn]] void refuse(std::string_view feature) const {
    fail(ErrorKind::unsupported, "tokenizer.json: the regex ", in_quotes(pattern_), " uses ", feature,
         ", which is not supported.");
  }

  std::string_view take(std::size_t size) {
    const auto taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_character() { return rest_.empty() ? rest_ : take(character_at(rest_, 0).size); }
  std::string_view take_through(char last) { return take(std::min(rest_.find(last), rest_.size()) + 1); }
  bool accept(std::string_view prefix) { return rest_.starts_with(prefix) && !take(prefix.size()).empty(); }

  void step() {
    if (rest_[0] == '{' && interval()) return;
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') {
      out_ += take(1);
    } else if (accept(")")) {
      close_group();
    } else {
      atom_ = out_.size();
      if (accept("(")) return open_group();
      if (accept("[")) return character_class();
      out_ += accept("\\") ? escape(false) : std::string(take_character());
    }
  }

  /// In Oniguruma `{1,3}+` is not possessive and `{2}?` is not lazy: the second sign repeats the interval.
  bool interval() {
    const auto end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}' || rest_.find_first_of("0123456789") > end) return false;
    const auto bounds = take(end + 1).substr(1);
    out_.append(bounds[0] == ',' ? "{0" : "{").append(bounds);
    if (rest_.starts_with('+') || (rest_.starts_with('?') && bounds.find(',') == std::string_view::npos)) {
      out_.insert(atom_, "(?:") += ')';
    }
    return true;
  }

  void open_group() {
    const auto end = rest_.starts_with('?') ? rest_.find_first_not_of("im-", 1) : 0;
    const bool has_options = end > 1 && end != std::string_view::npos;
    if (rest_.starts_with("?x") || (has_options && rest_[end] == 'x')) refuse("the option x");
    out_ += '(';
    if (has_options) {
      for (const char option : take(end)) out_ += option == 'm' ? 's' : option;
      // A bare option governs the rest of its group as one unit, alternatives included.
      if (accept(")")) {
        out_ += ':';
        ++open_options_;
        return;
      }
    }
    groups_.push_back({atom_, std::exchange(open_options_, 0)});
  }

  void close_group() {
    out_.append(open_options_ + 1, ')');
    if (groups_.empty()) return;
    atom_ = groups_.back().start;
    open_options_ = groups_.back().open_options;
    groups_.pop_back();
  }

  /// A class inside a class adds its members.
  void character_class() {
    out_ += accept("^") ? "[^" : "[";
    if (accept("]")) out_ += "\\]";
    for (int depth = 1; depth > 0 && !rest_.empty();) {
      if (rest_.starts_with("&&")) refuse("an intersection of classes");
      if (rest_.starts_with("[^")) refuse("a negated class inside a class");
      if (rest_.starts_with("[:")) {
        out_ += posix_class();
      } else if (accept("[")) {
        ++depth;
      } else if (accept("]")) {
        if (--depth == 0) out_ += ']';
      } else {
        out_ += accept("\\") ? escape(true) : std::string(take_character());
      }
    }
  }

  std::string posix_class() {
    if (accept("[:alpha:]")) return R"(\p{Alphabetic})";
    if (accept("[:alnum:]")) return R"(\p{Alphabetic}\p{Nd})";
    if (accept("[:digit:]")) return R"(\p{Nd})";
    if (accept("[:lower:]")) return R"(\p{Lowercase})";
    if (accept("[:upper:]")) return R"(\p{Uppercase})";
    if (accept("[:punct:]")) return R"(\p{P}\p{S})";
    if (accept("[:space:]")) return R"(\p{White_Space})";
    refuse(in_quotes(take_through(']')));
  }

  std::string escape(bool in_class) {
    const auto name = take_character();
    // PCRE2's \s has U+180E too, and its \w lacks most marks.
    if (name == "s") return R"(\p{White_Space})";
    if (name == "S") return R"(\P{White_Space})";
    if (name == "w" && in_class) return std::string(kWordCharacters);
    if (name == "h") return in_class ? "0-9A-Fa-f" : "[0-9A-Fa-f]";
    if (name == "v") return R"(\x0B)";
    if (name == "u") return concat("\\x{", take(4), "}");
    if ((name == "p" || name == "P") && rest_.starts_with('{')) return property(name);
    if (name == "x" && rest_.starts_with('{')) return concat("\\x", take_through('}'));
    if (name == "w" || name == "W" || name == "b" || name == "B" || name == "H") {
      if (!in_class) return class_escape(name[0]);
      if (name != "b") refuse(concat("\\", name, " inside a class"));
    }
    return std::string("\\").append(name);
  }

  static std::string class_escape(char name) {
    if (name == 'H') return "[^0-9A-Fa-f]";
    const auto word = concat(name == 'W' ? "[^" : "[", kWordCharacters, "²³¹¼½¾]");
    if (name == 'b') return concat("(?:(?<=", word, ")(?!", word, ")|(?<!", word, ")(?=", word, "))");
    if (name == 'B') return concat("(?:(?<=", word, ")(?=", word, ")|(?<!", word, ")(?!", word, "))");
    return word;
  }

  /// A script's bare name would also match, in PCRE2, the punctuation that the script shares with others.
  std::string property(std::string_view letter) {
    const auto opening = concat("\\", letter, accept("{^") ? "{^" : take(1));
    const auto name = take_through('}');
    const auto as_script = concat(opening, "sc:", name);
    return compiles_(as_script) ? as_script : concat(opening, name);
  }

  std::string_view pattern_;
  std::string_view rest_;
  const std::function<bool(const std::string&)>& compiles_;
  std::string out_;
  std::size_t atom_ = 0;  ///< Where in `out_` the last thing that can be repeated starts.
  std::size_t open_options_ = 0;
  std::vector<Group> groups_;
};

}  // namespace

std::string to_pcre2(std::string_view pattern, const std::function<bool(const std::string&)>& compiles) {
  return Translator(pattern, compiles).translate();
}

}  // namespace tokengraft::tokenizing
