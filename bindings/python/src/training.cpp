#include <pybind11/functional.h>

#include "tokengraft/io/safetensors.h"

#include "arguments.h"

namespace tokengraft::python {
namespace {

/// A TrainingData, or (size, batch), where `batch` takes a list of numbers.
BatchSource source_of(const py::handle& data) {
  if (py::isinstance<TrainingData>(data)) return data.cast<TrainingData>();
  const auto [size, batch] = data.cast<std::pair<std::int64_t, std::function<Batch(Ids)>>>();
  return {size, [batch](std::span<const std::int64_t> items) { return batch({items.begin(), items.end()}); }};
}

/// `listed` has (data, terms, share).
std::unique_ptr<Trainer> make_trainer(const py::list& listed, const Arguments& given) {
  const auto bound = given.get<BoundAdapter>("adapter");
  std::vector<Objective> objectives;
  for (const auto entry : listed) {
    const auto [data, terms, share] = entry.cast<std::tuple<py::object, py::object, double>>();
    if (py::isinstance<TrainingData>(data))
      data.cast<TrainingData>().require_fit(*bound.adapter->model(), bound.adapter);
    objectives.push_back({source_of(data), terms_of(terms), share});
  }
  TrainerOptions options;
  given.fill(options);
  return released([&] { return std::make_unique<Trainer>(bound.adapter, objectives, options); });
}

}  // namespace

std::vector<LossTerm> terms_of(const py::handle& terms) {
  using Listed = std::tuple<std::string, decltype(LossTerm::sum), double, decltype(LossTerm::count)>;
  std::vector<LossTerm> result;
  for (const auto& [name, sum, weight, count] : terms.cast<std::vector<Listed>>())
    result.push_back({name, sum, weight, count});
  return result;
}

py::dict dict_of(const StepReport& step) {
  return py::dict("step"_a = step.step, "steps"_a = step.steps, "loss"_a = step.loss, "terms"_a = step.terms,
                  "learning_rate"_a = step.learning_rate, "gradient_norm"_a = step.gradient_norm,
                  "tokens"_a = step.tokens, "seconds"_a = step.seconds, "eval_loss"_a = step.eval_loss,
                  "eval_scores"_a = step.eval_scores);
}

void bind_training(py::module_& module) {
  py::class_<TrainingData>(module, "TrainingData", "Data, tokenized once and packed into sequences. See Model.data.")
      .def("__len__", &TrainingData::size)
      .def(
          "batch", [](const TrainingData& self, const Ids& sequences) { return self.batch(sequences); }, "sequences"_a,
          "The examples of some sequences, as one Batch.\n\nArgs:\n    sequences: Their numbers, each below the "
          "length.")
      .def("order", &TrainingData::order, "epoch"_a,
           "Every sequence's number, shuffled.\n\nArgs:\n    epoch: Each has an order of its own.")
      .def("__repr__", [](const TrainingData& self) {
        return repr_of("TrainingData",
                       py::dict("sequences"_a = self.size(), "seq_len"_a = self.seq_len(),
                                "examples"_a = self.counts().examples, "tokens"_a = self.counts().tokens));
      });
  module.def("read_data", [](const LoadedModel& model, const Arguments& given) {
    const auto files = given.data("data");
    DataOptions options{.mix = given.mix()};
    given.take("seq_len", options.seq_len);
    given.take("max_len", options.max_len);
    given.take("seed", options.seed);
    return released([&] { return TrainingData(files, model.open.checkpoint, model.open.model->config(), options); });
  });

  // _training.py gives these their signatures.
  py::class_<Trainer>(module, "Trainer")
      .def(py::init(&make_trainer))
      .def("done", &Trainer::done)
      .def("steps_done", [](const Trainer& self) { return self.summary().steps; })
      .def("step", [](Trainer& self) { return dict_of(released([&] { return self.step(); })); })
      .def("validate",
           [](const Trainer& self, const py::object& data) {
             const auto source = source_of(data);
             return released([&] { return self.validate(source); });
           })
      .def("save_state",
           [](const Trainer& self, const Path& file, bool force) {
             run_released([&] { save_safetensors(self.state(), file, {.force = force}); });
           })
      .def("restore",
           [](Trainer& self, const Path& file) { run_released([&] { self.restore(open_safetensors(file)); }); });
}

}  // namespace tokengraft::python
