#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft::python {

namespace py = pybind11;
using namespace py::literals;
using Path = std::filesystem::path;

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

void bind_errors();
void bind_checkpoints(py::module_& module);
void bind_edits(py::module_& module);
void bind_live(py::module_& module);
void bind_models(py::module_& module);
void bind_commands(py::module_& module);

}  // namespace tokengraft::python
