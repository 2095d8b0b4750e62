#include "binding.h"
#include "progress_bar.h"
#include "progress_lines.h"

namespace tokengraft::python {
namespace {

/// A signal's handler may run inside the bar's code, where the library cannot take an exception. That waits here.
thread_local std::exception_ptr raised_in_bar;

template <class Call>
void call_python(const Call& call) {
  const py::gil_scoped_acquire gil;
  try {
    call(py::module_::import("tokengraft._progress"));
  } catch (const py::error_already_set&) {
    if (!raised_in_bar) raised_in_bar = std::current_exception();
  }
}

class PythonBar final : public cli::BarDisplay {
  void open(const std::string& label) override {
    call_python([&](const py::module_& ours) { bar_ = ours.attr("Bar")(label); });
  }
  void draw(double fraction, const std::string& status) override {
    if (bar_) call_python([&](const py::module_&) { bar_.attr("draw")(fraction, status); });
  }
  void close() override {
    if (bar_) call_python([&](const py::module_&) { std::exchange(bar_, {}).attr("close")(); });
  }

  py::object bar_;  ///< Null once the work has ended, so no GIL is needed to destroy this.
};

/// Asks the package how to show progress when there first is some, so that a short call costs nothing.
class ChosenDisplay final : public ProgressDisplay {
 public:
  explicit ChosenDisplay(double seconds) : seconds_(seconds) {}

  void show(std::span<const Progress* const> work) override {
    if (!std::exchange(has_asked_, true)) {
      std::string form;
      call_python([&](const py::module_& ours) { form = py::str(ours.attr("form")()); });
      if (form == "bar") chosen_ = std::make_unique<PythonBar>();
      if (form == "lines") chosen_ = cli::progress_lines("tokengraft", seconds_, /*always=*/true);
    }
    if (chosen_) chosen_->show(work);
  }

 private:
  double seconds_;
  bool has_asked_ = false;
  std::unique_ptr<ProgressDisplay> chosen_;
};

}  // namespace

std::unique_ptr<ProgressDisplay> progress_display() {
  const double seconds = cli::progress_seconds();
  return seconds > 0 ? std::make_unique<ChosenDisplay>(seconds) : nullptr;
}

std::exception_ptr take_raised_in_bar() { return std::exchange(raised_in_bar, nullptr); }

}  // namespace tokengraft::python
