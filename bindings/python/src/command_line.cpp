#include <algorithm>
#include <csignal>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <pybind11/functional.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "tokengraft/core/error.h"

#include "binding.h"
#include "command.h"
#include "spelling.h"

namespace tokengraft::python {
namespace {

/// "lora_rank" for "--lora-rank", and "output" for "-o,--output". Empty for a positional argument.
std::string keyword_of(const cli::Flags::Flag& flag) {
  if (!flag.name.starts_with('-')) return "";
  const auto last = flag.name.substr(flag.name.rfind(',') + 1);
  auto keyword = last.substr(last.find_first_not_of('-'));
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

/// Stores a Python value in a flag's target, or throws py::cast_error.
struct FlagSetter {
  py::handle value;

  [[nodiscard]] bool is_list() const { return py::isinstance<py::list>(value) || py::isinstance<py::tuple>(value); }

  template <class Number>
  void operator()(Number* target) const {
    *target = value.cast<Number>();
  }
  void operator()(bool* target) const {
    if (!py::isinstance<py::bool_>(value)) throw py::cast_error();
    *target = value.cast<bool>();
  }
  /// A list is joined by commas, as in --rows 5,6.
  void operator()(std::string* target) const {
    if (!is_list()) {
      const bool as_is =
          py::isinstance<py::str>(value) || py::isinstance<py::int_>(value) || py::isinstance<py::float_>(value);
      *target = as_is ? std::string(py::str(value)) : value.cast<Path>().string();
      return;
    }
    std::vector<std::string> items;
    (*this)(&items);
    *target = c10::Join(",", items);
  }
  void operator()(std::vector<std::string>* target) const {
    if (!is_list()) return (*this)(&target->emplace_back());
    for (const auto item : value) FlagSetter{item}(&target->emplace_back());
  }
  /// One pair, or a list of them.
  void operator()(cli::Flags::Pairs* target) const {
    if (!is_list()) throw py::cast_error();
    if (py::len(value) == 2 && py::isinstance<py::str>(value[py::int_(0)])) {
      target->emplace_back(py::str(value[py::int_(0)]), py::str(value[py::int_(1)]));
      return;
    }
    for (const auto item : value) FlagSetter{item}(target);
  }

  template <class Value>
  void operator()(std::optional<Value>* target) const {
    (*this)(&target->emplace());
  }
};

void set_flags(const std::string& command, const cli::Flags& flags, const py::tuple& arguments,
               const py::dict& keywords) {
  std::size_t used = 0;
  const auto left = keywords.attr("copy")();
  for (const auto& flag : flags.all) {
    const auto keyword = keyword_of(flag);
    const auto label = keyword.empty() ? flag.name : keyword;
    py::object value = py::none();
    if (!keyword.empty()) value = left.attr("pop")(keyword, py::none());
    if (keyword.empty() && used < arguments.size()) value = arguments[used++];
    if (value.is_none() && flag.required) throw py::type_error(concat(command, " needs ", label, "."));
    try {
      if (!value.is_none()) std::visit(FlagSetter{value}, flag.target);
    } catch (const py::cast_error&) {
      throw py::type_error(concat(command, " cannot take ", py::repr(value), " as ", label, ": ", flag.help, "."));
    }
  }
  if (used < arguments.size()) throw py::type_error(concat(command, " takes ", used, " positional arguments."));
  if (py::len(left) > 0) throw py::type_error(concat(command, " has no such flags: ", py::list(left), "."));
}

/// Groups cross into C++ by the name under which torch.distributed registers them.
cli::JoinGroup joiner_of(const std::function<std::string(std::string)>& group_name) {
  if (!group_name) return nullptr;
  return [group_name](const std::string& device) { return c10d::resolve_process_group(group_name(device)).get(); };
}

std::optional<std::string> keyword_for(const std::string& option) {
  auto flag = cli::flag_of(option);
  if (flag) std::ranges::replace(*flag, '-', '_');
  return flag;
}

py::object run_command(const std::string& name, const py::tuple& arguments, const py::dict& keywords) {
  const auto entry = std::ranges::find(cli::registered_commands(), name, &cli::CommandEntry::name);
  if (entry == cli::registered_commands().end())
    fail(ErrorKind::usage, "There is no command ", in_quotes(name), ". 'tokengraft --help' lists them.");
  const auto command = entry->make();
  cli::Flags flags;
  command->declare(flags);
  set_flags(name, flags, arguments, keywords);
  command->json_output = true;
  int exit_code = 0;
  auto json = run_for_json([&] {
    auto result = command->run();
    exit_code = result.exit_code;
    return std::move(result.json);
  });
  // Training caught a signal to save first. It is Python's now.
  if (exit_code > cli::kSignalled) std::raise(exit_code - cli::kSignalled);
  attend_to_python();
  return json;
}

int run_program(const std::vector<std::string>& arguments, const std::function<std::string(std::string)>& group_name) {
  std::vector<const char*> words = {"tokengraft"};
  for (const auto& argument : arguments) words.push_back(argument.c_str());
  const auto join_group = joiner_of(group_name);
  const py::gil_scoped_release no_gil;
  return cli::run_program(static_cast<int>(words.size()), words.data(), join_group);
}

}  // namespace

py::object run_for_json(const std::function<Json()>& work) {
  const auto restore =
      c10::make_scope_exit([earlier = std::exchange(command_keyword, &keyword_for)] { command_keyword = earlier; });
  return from_json(released([&] {
    try {
      return dump_json(work());
    } catch (const Error& error) {
      throw Error(error.kind(), with_keywords(error.what(), keyword_for));
    }
  }));
}

void bind_command_line(py::module_& module) {
  module.def("run_command", &run_command);
  module.def("run_program", &run_program);
}

}  // namespace tokengraft::python
