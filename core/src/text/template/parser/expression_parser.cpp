#include "text/template/parser/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/template/limits.h"

namespace tokengraft::jinja {
namespace {

void adopt(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  require_nesting(parent.depth);
  parent.operands.push_back(std::move(operand));
}

Expression constant(Value value) { return {.value = std::move(value)}; }

template <class Number>
Number number_of(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc{}) {
    refuse("the number ", in_quotes(digits));
  }
  return number;
}

}  // namespace

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++at_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::name || token.kind == TokenKind::symbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(in_quotes(word));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != TokenKind::name) fail_expecting("a name");
  return next().text;
}

void ExpressionParser::fail_expecting(std::string_view expected) {
  const Token& found = next();
  fail(ErrorKind::damaged, "expected ", expected, ", but ",
       found.kind == TokenKind::end ? "the template ends" : "found " + in_quotes(found.text));
}

template <class... Operands>
Expression ExpressionParser::node(Form form, std::string name, Operands... operands) const {
  Expression result{.form = form, .line = line_, .name = std::move(name)};
  (adopt(result, std::move(operands)), ...);
  return result;
}

Expression ExpressionParser::expression_or_tuple() {
  auto first = expression();
  if (!sees(",")) return first;
  auto tuple = node(Form::tuple, "", std::move(first));
  while (accept(",") && !sees(")") && !sees("%}") && !sees("}}")) adopt(tuple, expression());
  return tuple;
}

Expression ExpressionParser::expression() {
  const Level level(depth_);
  auto result = disjunction();
  while (accept("if")) {
    result = node(Form::choice, "", std::move(result), disjunction());
    adopt(result, accept("else") ? expression() : constant({}));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  auto result = conjunction();
  while (accept("or")) result = node(Form::disjunction, "", std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  auto result = negation();
  while (accept("and")) result = node(Form::conjunction, "", std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(depth_);
  return node(Form::negation, "", negation());
}

Expression ExpressionParser::comparison() {
  const auto sees_operator = [&] {
    constexpr std::array kOperators = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return std::ranges::any_of(kOperators, [&](auto word) { return sees(word); }) || (sees("not") && sees("in", 1));
  };
  auto first = arithmetic(0);
  if (!sees_operator()) return first;
  auto chain = node(Form::comparison, "", std::move(first));
  while (sees_operator()) {
    const std::string prefix = accept("not") ? "not " : "";
    chain.keywords.push_back(prefix + next().text);
    adopt(chain, arithmetic(0));
  }
  return chain;
}

Expression ExpressionParser::arithmetic(std::size_t level) {
  static const std::vector<std::vector<std::string>> loosest_first = {{"+", "-"}, {"~"}, {"*", "/", "//", "%", "**"}};
  if (level == loosest_first.size()) return filters_and_tests(signed_operand());
  auto result = arithmetic(level + 1);
  while (std::ranges::any_of(loosest_first[level], [&](const auto& word) { return sees(word); })) {
    const auto& symbol = next().text;
    if (symbol == "**") refuse("the operator '**'");
    result = node(Form::arithmetic, symbol, std::move(result));
    adopt(result, arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!accept("-")) return postfix(primary());
  const Level level(depth_);
  return node(Form::arithmetic, "negative", signed_operand(), constant({}));
}

Expression ExpressionParser::primary() {
  if (accept("[")) return literal(Form::list, "]");
  if (accept("{")) return literal(Form::dict, "}");
  if (accept("(")) {
    auto inner = sees(")") ? node(Form::tuple, "") : expression_or_tuple();
    expect(")");
    return inner;
  }
  if (peek().kind == TokenKind::string) {
    std::string text;
    while (peek().kind == TokenKind::string) text += next().text;
    return constant(Value::string(text));
  }
  if (peek().kind == TokenKind::number) {
    const auto& digits = next().text;
    const bool whole = digits.find_first_of(".eE") == std::string::npos;
    return constant(whole ? Value::integer(number_of<std::int64_t>(digits)) : Value::real(number_of<double>(digits)));
  }
  if (accept("true") || accept("True")) return constant(Value::boolean(true));
  if (accept("false") || accept("False")) return constant(Value::boolean(false));
  if (accept("none") || accept("None")) return constant(Value::none());
  if (peek().kind != TokenKind::name) fail_expecting("an expression");
  return node(Form::variable, next().text);
}

Expression ExpressionParser::literal(Form form, std::string_view closing) {
  auto result = node(form, "");
  while (!sees(closing)) {
    adopt(result, expression());
    if (form == Form::dict) {
      expect(":");
      adopt(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  for (;;) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (sees(".") && peek(1).kind == TokenKind::number) {
      next();
      subject = node(Form::subscript, "", std::move(subject), primary());
    } else if (accept(".")) {
      subject = node(Form::attribute, expect_name(), std::move(subject));
      subject.value = Value::string(subject.name);
    } else if (sees("(")) {
      if (subject.form != Form::variable && subject.form != Form::attribute) refuse("calling a computed value");
      subject.form = subject.form == Form::variable ? Form::call : Form::method;
      arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant(Value::none()) : expression(); };
  if (sees("]")) fail_expecting("an index");
  auto result = node(Form::subscript, "", std::move(subject), bound());
  if (accept(":")) {
    result.form = Form::slice;
    adopt(result, bound());
    adopt(result, accept(":") ? bound() : constant(Value::none()));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filters_and_tests(Expression subject) {
  for (;;) {
    if (accept("|")) {
      subject = node(Form::filter, expect_name(), std::move(subject));
      if (sees("(")) arguments(subject);
    } else if (accept("is")) {
      const bool negated = accept("not");
      subject = node(Form::test, expect_name(), std::move(subject));
      // One argument needs no parentheses: `x is divisibleby 3`.
      const bool starts_operand = peek().kind != TokenKind::symbol || sees("[") || sees("{");
      if (sees("(")) {
        arguments(subject);
      } else if (starts_operand && !sees("else") && !sees("or") && !sees("and")) {
        adopt(subject, postfix(primary()));
      }
      if (negated) subject = node(Form::negation, "", std::move(subject));
    } else {
      return subject;
    }
  }
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  while (!sees(")")) {
    if (sees("*") || sees("**")) refuse("unpacking arguments");
    if (sees("=", 1) || !call.keywords.empty()) {
      call.keywords.push_back(expect_name());
      expect("=");
    }
    adopt(call, expression());
    if (!accept(",")) break;
  }
  expect(")");
}

}  // namespace tokengraft::jinja
