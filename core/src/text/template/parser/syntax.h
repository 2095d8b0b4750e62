#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/template/value.h"

namespace tokengraft::jinja {

enum class Form : std::uint8_t {
  constant,     ///< value
  variable,     ///< name
  list,         ///< [operands]
  tuple,        ///< (operands)
  dict,         ///< {operands: key, value, key, value...}
  attribute,    ///< operand.name, with the name as `value` too
  subscript,    ///< operand[operand]
  slice,        ///< operand[operand:operand:operand]
  call,         ///< name(operands)
  method,       ///< operand.name(operands)
  filter,       ///< operand | name(operands)
  test,         ///< operand is name(operands)
  negation,     ///< not operand
  arithmetic,   ///< operand name operand
  comparison,   ///< operand name operand name operand..., with the operators as `keywords`
  conjunction,  ///< operand and operand
  disjunction,  ///< operand or operand
  choice,       ///< operand if operand else operand
};

struct Expression {
  Form form = Form::constant;
  int line = 0;
  int depth = 0;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::vector<std::string> keywords;  ///< The names of a call's last operands.
};

enum class Tag : std::uint8_t {
  output,      ///< Prints expressions[0]; plain text is a constant.
  branch,      ///< Runs the body of the first true expression, else the body that is left over.
  loop,        ///< for names in expressions[0] if expressions[1]: bodies[0], else bodies[1].
  assignment,  ///< set names, or space.names[0], to expressions[0] or to the output of bodies[0].
  macro,       ///< names[0](names[1]...), with expressions as the last parameters' defaults.
  generation,  ///< bodies[0] is the assistant's.
  stop,
  skip,
};

using Body = std::vector<Statement>;

struct Statement {
  Tag tag = Tag::output;
  int line = 0;
  std::vector<std::string> names;
  std::string space;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
};

struct Program {
  Body body;
  bool marks_generation = false;
};

Program parse(std::string_view source);

}  // namespace tokengraft::jinja
