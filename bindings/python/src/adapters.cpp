#include "tokengraft/train/adamw.h"

#include "arguments.h"

// _adapter.py gives these their signatures.

namespace tokengraft::python {
namespace {

using NamedTensors = std::map<std::string, at::Tensor>;

/// An optimiser's state has the weights too, which in PyTorch are the module's to save.
constexpr std::string_view kWeightPrefix = "weight.";

py::dict parts_of_adapter(const BoundAdapter& self) {
  const auto& adapter = *self.adapter;
  py::dict parts;
  if (const auto& rows = adapter.table_rows() ? adapter.table_rows() : adapter.head_rows())
    parts["rows"] = rows->ids.size();
  if (adapter.options().lora) parts["lora_rank"] = adapter.options().lora->rank;
  if (adapter.options().lora && adapter.options().lora->dora) parts["dora"] = true;
  if (!adapter.weights().empty()) parts["whole_tensors"] = adapter.weights().size();
  if (!adapter.engrams().empty()) {
    py::list layers;
    for (const auto& engram : adapter.engrams()) layers.append(engram.first);
    parts["engram_layers"] = layers;
  }
  if (const auto llopa = adapter.llopa()) {
    parts["lower_k"] = llopa->lower_k();
    parts["specials"] = llopa->slot_count();
  }
  parts["attached"] = adapter.model()->default_hooks() == adapter.hooks();
  return parts;
}

void set_attached(const BoundAdapter& self, bool attached) {
  attached ? self.adapter->attach() : self.adapter->detach();
  const auto owner = self.owner.lock();
  if (!owner || owner->open.model != self.adapter->model()) return;
  if (attached || owner->open.adapter == self.adapter) owner->open.adapter = attached ? self.adapter : nullptr;
}

AdamW make_optimizer(const Arguments& given) {
  AdapterRates rates;
  given.take("lr", rates.learning_rate);
  given.take("rows_lr", rates.row_learning_rate);
  given.take("engram_lr", rates.engram_learning_rate);
  given.take("modules_lr", rates.module_learning_rate);
  given.take("weight_decay", rates.weight_decay);
  const auto [beta1, beta2] = given.get<std::pair<double, double>>("betas");
  return AdamW(*given.get<BoundAdapter>("adapter").adapter, rates, {beta1, beta2, given.get<double>("eps")});
}

void bind_optimizer(py::module_& module) {
  py::class_<AdamW>(module, "AdamW")
      .def(py::init(&make_optimizer))
      .def("zero_grad", &AdamW::zero_grad)
      .def("gradient_norm", &AdamW::gradient_norm)
      .def("step", &AdamW::step, py::call_guard<py::gil_scoped_release>())
      .def("moments",
           [](const AdamW& self) {
             NamedTensors moments;
             for (const auto& [name, tensor] : self.state()) {
               if (!name.starts_with(kWeightPrefix)) moments[name] = tensor.load();
             }
             return moments;
           })
      .def("set_moments", [](AdamW& self, const NamedTensors& moments) {
        auto state = self.state();
        std::erase_if(state, [](const auto& entry) { return !entry.first.starts_with(kWeightPrefix); });
        for (const auto& [name, tensor] : moments) state.emplace(name, LazyTensor(tensor));
        self.restore(state);
      });
}

}  // namespace

void bind_adapters(py::module_& module) {
  py::class_<BoundAdapter>(module, "BoundAdapter")
      .def_property_readonly(
          "address", [](const BoundAdapter& self) { return reinterpret_cast<std::uintptr_t>(self.adapter.get()); })
      .def_property_readonly("parts", &parts_of_adapter)
      .def_property_readonly("can_train",
                             [](const BoundAdapter& self) {
                               return std::ranges::all_of(self.adapter->engrams(), [](const auto& engram) {
                                 return engram.second->named_parameters().contains("table");
                               });
                             })
      .def_property(
          "training", [](const BoundAdapter& self) { return self.adapter->is_training(); },
          [](const BoundAdapter& self, bool mode) { self.adapter->train(mode); })
      .def("tensors",
           [](const BoundAdapter& self) {
             std::vector<std::pair<std::string, at::Tensor>> named;
             for (const auto& tensor : self.adapter->trained_tensors()) named.emplace_back(tensor.name, tensor.values);
             return named;
           })
      .def("save",
           [](const BoundAdapter& self, const Path& folder, bool force) {
             run_released([&] { save(AdapterFiles::of(*self.adapter, self.base), folder, {.force = force}); });
           })
      .def("set_attached", &set_attached);
  bind_optimizer(module);
}

}  // namespace tokengraft::python
