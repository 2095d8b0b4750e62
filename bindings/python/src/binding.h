#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/progress.h"

namespace tokengraft::python {

namespace py = pybind11;
using namespace py::literals;
using Path = std::filesystem::path;
using Ids = std::vector<std::int64_t>;
using Texts = std::vector<std::string>;

/// Runs `work` without the GIL. Python's signal handlers run meanwhile, so Ctrl-C stops it, and its warnings are
/// Python's.
void run_released(const std::function<void()>& work);

template <class Work>
auto released(const Work& work) {
  std::optional<decltype(work())> result;
  run_released([&] { result.emplace(work()); });
  return std::move(*result);
}

/// While this thread runs a command, the keyword by which its warnings name an option.
inline thread_local std::optional<std::string> (*command_keyword)(const std::string& option) = nullptr;

/// The same as `released` for a command, whose keywords are named after its flags.
py::object run_for_json(const std::function<Json()>& work);

/// Takes the GIL, runs Python's signal handlers, throws what they raise, and gives the warnings that wait.
void attend_to_python();

/// Does that now and then, however often it is called.
std::function<void()> attendant();

/// A bar or lines, as the package chooses. Null if the environment asks for neither.
std::unique_ptr<ProgressDisplay> progress_display();

/// What Python raised while this thread last drew a bar, as it does on Ctrl-C. Null if there is nothing.
std::exception_ptr take_raised_in_bar();

py::object from_json(const std::string& text);
OrderedJson to_json(const py::handle& value);

/// "Name(key=value, ...)"
py::object repr_of(const char* name, const py::dict& fields);

/// A message of the library, with its options spelled as keywords. `keyword` gives one, or nothing for what is no
/// option.
std::string with_keywords(const std::string& message,
                          const std::function<std::optional<std::string>(const std::string&)>& keyword);

void bind_errors();
void bind_checkpoints(py::module_& module);
void bind_codes(py::module_& module);
void bind_edits(py::module_& module);
void bind_live(py::module_& module);
void bind_models(py::module_& module);
void bind_adapters(py::module_& module);
void bind_embedders(py::module_& module);
void bind_batches(py::module_& module);
void bind_training(py::module_& module);
void bind_commands(py::module_& module);
void bind_command_line(py::module_& module);

}  // namespace tokengraft::python
