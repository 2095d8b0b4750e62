#include <algorithm>
#include <initializer_list>
#include <utility>

#include "text/template/limits.h"
#include "text/template/parser/expression_parser.h"
#include "text/template/parser/syntax.h"

namespace tokengraft::jinja {
namespace {

/// Where a statement stands, which decides what it may be.
enum class Place : std::uint8_t { top, loop, block };

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(lex(source)) {}

  Program run() {
    return citing_line(in_.line(), [&] {
      auto top = body(Place::top, {});
      return Program{std::move(top), marks_generation_};
    });
  }

 private:
  /// Reads up to the name of one of the `ends` tags, or to the template's end if there are none.
  Body body(Place place, std::initializer_list<std::string_view> ends) {
    const Level level(in_.depth());
    Body statements;
    while (in_.peek().kind != TokenKind::end) {
      Statement statement{.line = in_.peek().line};
      if (in_.accept("{%")) {
        if (std::ranges::any_of(ends, [&](auto end) { return in_.sees(end); })) return statements;
        tag(statement, place);
        in_.expect("%}");
      } else if (in_.accept("{{")) {
        statement.expressions.push_back(in_.expression_or_tuple());
        in_.expect("}}");
      } else {
        statement.expressions.push_back({.value = Value::string(in_.next().text)});
      }
      statements.push_back(std::move(statement));
    }
    if (!std::empty(ends)) in_.fail_expecting(in_quotes(*std::rbegin(ends)));
    return statements;
  }

  /// Ends the tag that is open, and reads what it governs.
  void add_body(Statement& statement, Place place, std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    in_.expect("%}");
    statement.bodies.push_back(body(place, ends));
  }

  void add_last_body(Statement& statement, Place place, std::string_view end) {
    add_body(statement, place, {end});
    in_.expect(end);
  }

  void tag(Statement& statement, Place place) {
    const auto name = in_.expect_name();
    if (name == "if") return branch(statement, place);
    if (name == "for") return loop(statement);
    if (name == "set") return assignment(statement);
    if (name == "macro") {
      if (place != Place::top) refuse("a macro inside a loop or a block");
      return macro(statement);
    }
    if (name == "generation") {
      statement.tag = Tag::generation;
      marks_generation_ = true;
      return add_last_body(statement, Place::block, "endgeneration");
    }
    if (name.starts_with("end") || name == "else" || name == "elif") {
      fail(ErrorKind::damaged, in_quotes(name), " does not belong to the tag that is open");
    }
    if (name != "break" && name != "continue") refuse("the tag ", in_quotes(name));
    if (place != Place::loop) fail(ErrorKind::damaged, in_quotes(name), " stands outside a loop");
    statement.tag = name == "break" ? Tag::stop : Tag::skip;
  }

  void branch(Statement& statement, Place place) {
    statement.tag = Tag::branch;
    do {
      statement.expressions.push_back(in_.disjunction());
      add_body(statement, place, {"elif", "else", "endif"});
    } while (in_.accept("elif"));
    if (in_.accept("else")) add_body(statement, place, {"endif"});
    in_.expect("endif");
  }

  void targets(Statement& statement) {
    const bool enclosed = in_.accept("(");
    do statement.names.push_back(in_.expect_name());
    while (in_.accept(","));
    if (enclosed) in_.expect(")");
  }

  void loop(Statement& statement) {
    statement.tag = Tag::loop;
    targets(statement);
    in_.expect("in");
    statement.expressions.push_back(in_.disjunction());
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.sees("recursive")) refuse("a recursive loop");
    add_body(statement, Place::loop, {"else", "endfor"});
    if (in_.accept("else")) add_body(statement, Place::block, {"endfor"});
    in_.expect("endfor");
  }

  void assignment(Statement& statement) {
    statement.tag = Tag::assignment;
    if (in_.sees(".", 1)) {
      statement.space = in_.expect_name();
      in_.expect(".");
      statement.names.push_back(in_.expect_name());
    } else {
      targets(statement);
    }
    if (in_.accept("=")) return statement.expressions.push_back(in_.expression_or_tuple());
    if (in_.sees("|")) refuse("a filter on a 'set' block");
    add_last_body(statement, Place::block, "endset");
  }

  void macro(Statement& statement) {
    statement.tag = Tag::macro;
    statement.names.push_back(in_.expect_name());
    in_.expect("(");
    while (!in_.sees(")")) {
      statement.names.push_back(in_.expect_name());
      if (in_.sees("=") || !statement.expressions.empty()) {
        in_.expect("=");
        statement.expressions.push_back(in_.expression());
      }
      if (!in_.accept(",")) break;
    }
    in_.expect(")");
    add_last_body(statement, Place::block, "endmacro");
  }

  ExpressionParser in_;
  bool marks_generation_ = false;
};

}  // namespace

Program parse(std::string_view source) { return StatementParser(source).run(); }

}  // namespace tokengraft::jinja
