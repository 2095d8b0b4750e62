#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft::python {

namespace py = pybind11;
using namespace py::literals;
using Path = std::filesystem::path;
using Ids = std::vector<std::int64_t>;

/// Runs `work` without the GIL. Python's signal handlers run meanwhile, so Ctrl-C stops it, and its warnings are
/// Python's.
void run_released(const std::function<void()>& work);

template <class Work>
auto released(const Work& work) {
  std::optional<decltype(work())> result;
  run_released([&] { result.emplace(work()); });
  return std::move(*result);
}

/// Wherever a checkpoint is wanted, its path or its Hugging Face name will do.
using Source = std::variant<Path, std::shared_ptr<Checkpoint>>;
Checkpoint opened(const Source& source, const OpenOptions& options = {});

py::object from_json(const std::string& text);
OrderedJson to_json(const py::handle& value);

/// Each of an iterable's items as JSON. Null for None.
std::shared_ptr<const std::vector<OrderedJson>> records_of(const py::handle& items);

/// A message of the library, with its options spelled as keywords. `keyword` gives one, or nothing for what is no
/// option.
std::string with_keywords(const std::string& message,
                          const std::function<std::optional<std::string>(const std::string&)>& keyword);

/// One of the keywords that a function of the package was given.
template <class Value>
Value field(const py::dict& options, const char* name) {
  try {
    return options[name].cast<Value>();
  } catch (const py::cast_error&) {
    throw py::type_error(concat("Cannot take ", py::repr(options[name]), " as ", name, "."));
  }
}

void bind_errors();
void bind_checkpoints(py::module_& module);
void bind_edits(py::module_& module);
void bind_live(py::module_& module);
void bind_models(py::module_& module);
void bind_embedders(py::module_& module);
void bind_batches(py::module_& module);
void bind_training(py::module_& module);
void bind_commands(py::module_& module);

}  // namespace tokengraft::python
