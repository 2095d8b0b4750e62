#include "text/template/renderer.h"

#include <optional>
#include <utility>

#include "text/template/builtins.h"
#include "text/template/limits.h"
#include "text/template/operators.h"
#include "text/template/printing.h"

namespace tokengraft::jinja {
namespace {

enum class Flow : std::uint8_t { onward, skip, stop };

/// The variables of a loop pass, a block or a macro call, and the frame whose variables it also sees.
struct Frame {
  Scope variables;
  const Frame* outer = nullptr;
};

/// A pass of a loop, and the message that it is about: its item, or `messages[item]`.
struct Pass {
  Value item;
  std::optional<std::size_t> message;
};

bool needs_later_items(std::string_view attribute) {
  return attribute == "last" || attribute == "length" || attribute == "nextitem" || attribute.starts_with("revindex");
}

class Renderer {
 public:
  explicit Renderer(Scope variables) : globals_{std::move(variables)} {}

  Rendering run(const Program& program) {
    citing_line(line_, [&] { execute(program.body, globals_); });
    return std::move(result_);
  }

 private:
  Flow execute(const Body& body, Frame& frame) {
    const Level level(depth_);
    for (const auto& statement : body) {
      line_ = statement.line;
      spend(kStepWork);
      if (const auto flow = execute(statement, frame); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement, Frame& frame) {
    switch (statement.tag) {
      case Tag::output:
        output(statement.expressions[0], frame);
        break;
      case Tag::branch:
        for (std::size_t i = 0; i < statement.bodies.size(); ++i) {
          if (i == statement.expressions.size() || evaluate(statement.expressions[i], frame).truth()) {
            return execute(statement.bodies[i], frame);
          }
        }
        break;
      case Tag::loop:
        loop(statement, frame);
        break;
      case Tag::assignment:
        assign(statement, frame);
        break;
      case Tag::macro:
        frame.variables[statement.names[0]] = Value::macro(&statement);
        break;
      case Tag::generation:
        if (out_ != &result_.text) refuse("a 'generation' block whose text is stored in a variable");
        result_.generation_blocks.push_back(written_by([&] { block(statement.bodies[0], frame); }));
        break;
      case Tag::stop:
        return Flow::stop;
      case Tag::skip:
        return Flow::skip;
    }
    return Flow::onward;
  }

  void block(const Body& body, const Frame& outer) {
    Frame frame{.outer = &outer};
    execute(body, frame);
  }

  template <class Action>
  ChatRange written_by(Action action) {
    const auto begin = result_.text.size();
    action();
    return {begin, result_.text.size()};
  }

  template <class Action>
  Value captured(Action action) {
    std::string text;
    auto* previous = std::exchange(out_, &text);
    action();
    out_ = previous;
    return Value::string(text);
  }

  void output(const Expression& expression, const Frame& frame) {
    // A macro that is only printed writes in place, so that the turns inside it can be found.
    if (expression.form == Form::call) {
      if (const auto callee = look_up(expression.name, frame); callee.is(Kind::macro)) {
        return run_macro(callee.definition(), {evaluate_all(expression, frame), expression.keywords});
      }
    }
    print(*out_, evaluate(expression, frame));
  }

  static void unpack(const std::vector<std::string>& names, const Value& value, Frame& frame) {
    for (const auto& name : names) spend(kStepWork + name.size());
    if (names.size() == 1) {
      frame.variables[names[0]] = value;
      return;
    }
    const auto list = value.iterate();
    if (list.length() != names.size())
      fail(ErrorKind::usage, "expected ", names.size(), " values, but found ", list.length());
    for (std::size_t i = 0; i < names.size(); ++i) frame.variables[names[i]] = list.items()[i];
  }

  void assign(const Statement& statement, Frame& frame) {
    const auto value = statement.bodies.empty() ? evaluate(statement.expressions[0], frame)
                                                : captured([&] { block(statement.bodies[0], frame); });
    if (statement.space.empty()) return unpack(statement.names, value, frame);
    const auto space = look_up(statement.space, frame);
    if (!space.is(Kind::space)) space.fail_expecting("a namespace");
    set_entry(spaces_[space.index()], Value::string(statement.names[0]), value);
  }

  /// The place of the first item from `from` on that passes the loop's filter; the number of items if none does.
  std::size_t next_kept(const Statement& statement, const Value& all, std::size_t from, const Frame& outer) {
    for (; from < all.length(); ++from) {
      Frame frame{.outer = &outer};
      unpack(statement.names, all.items()[from], frame);
      if (evaluate(statement.expressions[1], frame).truth()) break;
    }
    return from;
  }

  void loop(const Statement& statement, const Frame& outer) {
    const auto all = evaluate(statement.expressions[0], outer).iterate();
    const bool has_filter = statement.expressions.size() > 1;
    auto list = all;
    std::vector<std::size_t> places;  // Of the items that pass, then the number of all.
    const auto filter_after = [&](std::size_t taken) {
      places.resize(taken);
      while (places.empty() || places.back() < all.length())
        places.push_back(next_kept(statement, all, places.empty() ? 0 : places.back() + 1, outer));
      Items kept;
      for (std::size_t i = 0; i + 1 < places.size(); ++i) kept.push_back(all.items()[places[i]]);
      spend(kStepWork * kept.size());
      list = Value::sequence(std::move(kept));
    };
    if (has_filter) filter_after(0);
    const auto looks_before = looks_ahead_;
    if (!list.truth() && statement.bodies.size() == 2) block(statement.bodies[1], outer);
    auto flow = Flow::onward;
    for (std::size_t index = 0; index < list.length() && flow != Flow::stop; ++index) {
      const auto& item = list.items()[index];
      Frame frame{{{"loop", Value::loop(list, index)}}, &outer};
      unpack(statement.names, item, frame);
      auto outer_pass = std::exchange(pass_, {item, item.message_index()});
      const auto written = written_by([&] { flow = execute(statement.bodies[0], frame); });
      if (written.end > written.begin) record_pass(written);
      pass_ = std::move(outer_pass);
      // Jinja filters as it goes, so the body may have changed what passes.
      if (!has_filter || flow == Flow::stop || next_kept(statement, all, places[index] + 1, outer) == places[index + 1])
        continue;
      if (looks_ahead_ != looks_before) refuse("looking ahead in a loop whose body changes what its filter reads");
      filter_after(index + 1);
    }
  }

  void record_pass(ChatRange written) {
    if (pass_.message) {
      auto& longest = result_.passes[*pass_.message];
      if (written.end - written.begin > longest.end - longest.begin) longest = written;
    } else if (pass_.item.is(Kind::dict)) {
      const auto role = item_of(pass_.item, Value::string("role"));
      if (role.is(Kind::string)) result_.rebuilt_passes.emplace_back(to_text(role), written);
    }
  }

  void run_macro(const Statement& macro, const Arguments& arguments) {
    const Level level(depth_);
    const std::vector<std::string_view> parameters(macro.names.begin() + 1, macro.names.end());
    std::vector<std::optional<Value>> given(parameters.size());
    arguments.bind(parameters, given);
    const auto first_default = parameters.size() - macro.expressions.size();
    Frame frame{.outer = &globals_};
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      spend(kStepWork + parameters[i].size());
      if (!given[i] && i >= first_default) given[i] = evaluate(macro.expressions[i - first_default], frame);
      frame.variables[parameters[i]] = given[i].value_or(Value::undefined(&macro.names[i + 1]));
    }
    execute(macro.bodies[0], frame);
  }

  static Value look_up(const std::string& name, const Frame& innermost) {
    for (const auto* frame = &innermost; frame != nullptr; frame = frame->outer) {
      spend(name.size() + 8);
      if (const auto found = frame->variables.find(name); found != frame->variables.end()) return found->second;
    }
    return is_function(name) ? Value::function() : Value::undefined(&name);
  }

  Items evaluate_all(const Expression& expression, const Frame& frame) {
    Items values;
    values.reserve(expression.operands.size());
    for (const auto& operand : expression.operands) values.push_back(evaluate(operand, frame));
    line_ = expression.line;
    return values;
  }

  Value evaluate(const Expression& expression, const Frame& frame) {
    const Level level(depth_);
    spend(kStepWork);
    const auto operand = [&](std::size_t index) { return evaluate(expression.operands[index], frame); };
    switch (expression.form) {
      case Form::constant:
        return expression.value;
      case Form::variable:
        return look_up(expression.name, frame);
      case Form::conjunction:
      case Form::disjunction: {
        auto left = operand(0);
        return left.truth() == (expression.form == Form::conjunction) ? operand(1) : left;
      }
      case Form::choice:
        return operand(operand(1).truth() ? 0 : 2);
      case Form::comparison: {
        auto left = operand(0);
        for (std::size_t i = 0; i < expression.keywords.size(); ++i) {
          auto right = operand(i + 1);
          line_ = expression.line;
          if (!compare(expression.keywords[i], left, right)) return Value::boolean(false);
          left = std::move(right);
        }
        return Value::boolean(true);
      }
      default:
        return combine(expression, evaluate_all(expression, frame), frame);
    }
  }

  /// The forms that evaluate every operand first.
  Value combine(const Expression& expression, Items values, const Frame& frame) {
    const auto after_subject = [&] { return Arguments{std::span(values).subspan(1), expression.keywords}; };
    switch (expression.form) {
      case Form::list:
      case Form::tuple:
        return Value::sequence(std::move(values), expression.form == Form::list ? Kind::list : Kind::tuple);
      case Form::dict: {
        Entries entries;
        for (std::size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1]);
        return Value::dict(std::move(entries));
      }
      case Form::attribute:
        if (values[0].is(Kind::loop) && needs_later_items(expression.name)) ++looks_ahead_;
        return attribute(values[0], expression);
      case Form::subscript:
        return subscript(values[0], values[1], expression.operands[1]);
      case Form::slice:
        return slice_of(values[0], values[1], values[2], values[3]);
      case Form::call:
        return call(expression.name, {values, expression.keywords}, frame);
      case Form::method:
        return call_method(expression.name, values[0], after_subject());
      case Form::filter:
        return apply_filter(expression.name, values[0], after_subject());
      case Form::test:
        return Value::boolean(apply_test(expression.name, values[0], after_subject()));
      case Form::negation:
        return Value::boolean(!values[0].truth());
      default:
        return arithmetic(expression.name, values[0], values[1]);
    }
  }

  [[nodiscard]] Value attribute(const Value& subject, const Expression& expression) const {
    Value result;
    if (!subject.is(Kind::space)) {
      result = attribute_of(subject, expression.value);
    } else if (const auto* found = find_entry(spaces_[subject.index()], expression.value)) {
      result = *found;
    }
    return result.is(Kind::undefined) ? Value::undefined(&expression.name) : result;
  }

  Value subscript(const Value& subject, const Value& key, const Expression& key_source) {
    auto result = item_of(subject, key);
    if (!pass_.message && pass_.item.is(Kind::integer) && equal(key, pass_.item))
      pass_.message = result.message_index();
    const bool has_name = key_source.value.is(Kind::string) && key_source.form == Form::constant;
    return result.is(Kind::undefined) && has_name ? Value::undefined(&key_source.value.text()) : result;
  }

  Value call(const std::string& name, const Arguments& arguments, const Frame& frame) {
    const auto callee = look_up(name, frame);
    if (callee.is(Kind::macro)) return captured([&] { run_macro(callee.definition(), arguments); });
    if (name != "namespace") return call_function(name, arguments);
    spaces_.push_back(call_function("dict", arguments).entries());
    return Value::space(spaces_.size() - 1);
  }

  Frame globals_;
  std::vector<Entries> spaces_;
  Rendering result_;
  std::string* out_ = &result_.text;
  Pass pass_;
  std::size_t looks_ahead_ = 0;  ///< How often `loop.last` or its kin was read.
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

Rendering render(const Program& program, Scope variables) { return Renderer(std::move(variables)).run(program); }

}  // namespace tokengraft::jinja
