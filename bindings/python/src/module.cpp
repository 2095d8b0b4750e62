#include <algorithm>
#include <chrono>
#include <mutex>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/option_names.h"

#include "binding.h"

namespace tokengraft::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Warnings come from any thread, so they wait here for one that holds the GIL.
std::mutex warnings_mutex;
std::vector<std::string> waiting_warnings;

py::object ours(const char* name) { return py::module_::import("tokengraft._errors").attr(name); }

std::optional<std::string> own_keyword(std::string option) {
  if (option == "blzt.vocab") return "vocab";
  if (option == "lora.dora") return "dora";
  if (option == "modules") return "train_modules";
  if (option == "hints.input") return "table";
  if (option == "hints.axes") return "vocab_axis";
  std::ranges::replace(option, '.', '_');
  return option;
}

/// A path in a message need not be UTF-8.
py::object text_of(const std::string& message) {
  return py::bytes(with_keywords(message, own_keyword)).attr("decode")("utf-8", "backslashreplace");
}

void give_warnings() {
  std::unique_lock lock(warnings_mutex);
  const auto messages = std::exchange(waiting_warnings, {});
  lock.unlock();
  for (const auto& message : messages)
    ours("warn")(text_of(command_keyword != nullptr ? with_keywords(message, command_keyword) : message));
}

const char* name_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
      return "usage";
    case ErrorKind::not_found:
      return "not_found";
    case ErrorKind::damaged:
      return "damaged";
    case ErrorKind::unsupported:
      return "unsupported";
    case ErrorKind::mismatch:
      return "mismatch";
    case ErrorKind::limit:
      return "limit";
    case ErrorKind::io:
      break;
  }
  return "io";
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    py::set_error(ours("Error"), ours("Error")(text_of(error.what()), name_of(error.kind())));
  } catch (const c10::Error& error) {
    py::set_error(PyExc_RuntimeError, text_of(error.what_without_backtrace()));
  }
}

}  // namespace

void attend_to_python() {
  const py::gil_scoped_acquire gil;
  if (const auto raised = take_raised_in_bar()) std::rethrow_exception(raised);
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  give_warnings();
}

std::function<void()> attendant() {
  static constexpr auto kInterval = std::chrono::milliseconds(50);
  return [next = Clock::now() + kInterval]() mutable {
    if (Clock::now() < next) return;
    attend_to_python();
    next = Clock::now() + kInterval;
  };
}

void run_released(const std::function<void()>& work) {
  const InterruptScope scope(attendant());
  try {
    const ProgressScope progress(progress_display());
    const py::gil_scoped_release no_gil;
    work();
  } catch (...) {
    take_raised_in_bar();
    give_warnings();
    throw;
  }
  if (const auto raised = take_raised_in_bar()) std::rethrow_exception(raised);
  give_warnings();
}

py::object from_json(const std::string& text) { return py::module_::import("json").attr("loads")(text); }

OrderedJson to_json(const py::handle& value) {
  const auto text = py::module_::import("tokengraft._json").attr("dumps")(value).cast<std::string>();
  return parse_config("{\"value\": " + text + '}', "A Python value")["value"];
}

py::object repr_of(const char* name, const py::dict& fields) {
  return py::module_::import("tokengraft._described").attr("repr_of")(name, fields);
}

std::string with_keywords(const std::string& message,
                          const std::function<std::optional<std::string>(const std::string&)>& keyword) {
  return spell_options(message, [&](const OptionMention& option) -> std::optional<std::string> {
    const auto name = keyword(option.name);
    if (!name) return std::nullopt;
    return concat('`', *name, option.value.empty() ? "" : "=", option.value, '`');
  });
}

void bind_errors() {
  py::register_local_exception_translator(translate);
  set_warning_handler([](const std::string& message) {
    const std::scoped_lock lock(warnings_mutex);
    waiting_warnings.push_back(message);
  });
}

}  // namespace tokengraft::python

PYBIND11_MODULE(_core, module) {
  using namespace tokengraft::python;
  bind_errors();
  bind_checkpoints(module);
  bind_codes(module);
  bind_edits(module);
  bind_live(module);
  bind_batches(module);
  bind_adapters(module);
  bind_models(module);
  bind_embedders(module);
  bind_training(module);
  bind_commands(module);
  bind_command_line(module);
}
