#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/train/loss.h"
#include "tokengraft/train/open_model.h"

#include "binding.h"

namespace tokengraft::python {
namespace {

using Ids = std::vector<std::int64_t>;

struct Model {
  OpenModel open;
  Ids end_ids;
};

struct AttachedAdapter {
  std::shared_ptr<Adapter> adapter;
  Checkpoint base;
};

Model load(const Source& base, const std::optional<Path>& adapter, const std::string& dtype, const std::string& device,
           bool low_memory) {
  return released([&] {
    const auto open = open_model(opened(base), adapter ? std::optional(AdapterFiles::open(*adapter)) : std::nullopt,
                                 {scalar_type_of(parse_float_dtype(dtype)), parse_device(device), low_memory});
    if (open.model->llopa) {
      fail(ErrorKind::unsupported,
           "An LLoPA adapter needs to know a text's turns. Use run('generate', ...), run('forward', ...) or evaluate.");
    }
    return Model{open, boundary_ids(open.checkpoint, find_tokenizer(open.checkpoint)).end_ids};
  });
}

}  // namespace

void bind_models(py::module_& module) {
  py::class_<AttachedAdapter>(module, "Adapter")
      .def("parameters", [](const AttachedAdapter& self) { return self.adapter->parameters(); })
      .def(
          "save",
          [](const AttachedAdapter& self, const Path& folder, bool force) {
            run_released([&] { save(AdapterFiles::of(*self.adapter, self.base), folder, {.force = force}); });
          },
          "folder"_a, py::kw_only(), "force"_a = false)
      .def("detach", [](const AttachedAdapter& self) { self.adapter->detach(); });

  const GenerateOptions defaults;
  py::class_<Model>(module, "Model")
      .def(
          "hidden",
          [](const Model& self, const Ids& ids) {
            return released([&] { return self.open.model->forward(PackedTokens::of(ids)); });
          },
          "ids"_a)
      .def(
          "logits",
          [](const Model& self, const Ids& ids) {
            const auto& model = *self.open.model;
            return released([&] { return model.logits(model.forward(PackedTokens::of(ids))); });
          },
          "ids"_a)
      .def(
          "loss",
          [](const Model& self, const std::vector<Ids>& documents) {
            return released([&] { return loss(self.open.model, Batch::of(PackedTokens::pack(documents))); });
          },
          "documents"_a)
      .def(
          "generate",
          [](const Model& self, const Ids& ids, std::int64_t steps, double temperature, std::int64_t top_k,
             double top_p, std::uint64_t seed) {
            return released([&] {
              return generate(*self.open.model, ids, {steps, {temperature, top_k, top_p, seed}, self.end_ids}).ids;
            });
          },
          "ids"_a, py::kw_only(), "steps"_a = defaults.steps, "temperature"_a = defaults.sampling.temperature,
          "top_k"_a = 0, "top_p"_a = 1.0, "seed"_a = 0)
      .def(
          "attach",
          [](const Model& self, const Ids& rows, std::optional<std::int64_t> rank, std::optional<double> alpha,
             const std::vector<std::string>& targets, std::uint64_t seed) {
            AdapterOptions options{.rows = rows, .seed = seed};
            if (rank) options.lora = Lora{.rank = *rank, .alpha = alpha, .targets = targets};
            if (!rank && (alpha || !targets.empty())) fail(ErrorKind::usage, "The other LoRA options need lora_rank.");
            return released([&] { return AttachedAdapter{attach(self.open.model, options), self.open.checkpoint}; });
          },
          py::kw_only(), "rows"_a = py::tuple(), "lora_rank"_a = py::none(), "lora_alpha"_a = py::none(),
          "lora_targets"_a = py::tuple(), "seed"_a = 0);
  module.def("load_model", &load, "base"_a, py::kw_only(), "adapter"_a = py::none(), "dtype"_a = "f32",
             "device"_a = "cpu", "low_memory"_a = false);
}

}  // namespace tokengraft::python
