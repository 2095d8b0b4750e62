#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/template/parser/lexer.h"
#include "text/template/parser/syntax.h"

namespace tokengraft::jinja {

/// A cursor over tokens that reads expressions, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  [[nodiscard]] const Token& peek(std::size_t ahead = 0) const;
  const Token& next();

  /// Is the token this name or symbol?
  [[nodiscard]] bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void fail_expecting(std::string_view expected);

  Expression expression();
  /// An expression, or several with commas between them.
  Expression expression_or_tuple();
  /// Stops before an `if`.
  Expression disjunction();

  /// Of the token last read; the reference follows the cursor.
  [[nodiscard]] const int& line() const { return line_; }
  int& depth() { return depth_; }

 private:
  template <class... Operands>
  Expression node(Form form, std::string name, Operands... operands) const;

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t level);
  Expression signed_operand();
  Expression primary();
  Expression literal(Form form, std::string_view closing);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression filters_and_tests(Expression subject);
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace tokengraft::jinja
