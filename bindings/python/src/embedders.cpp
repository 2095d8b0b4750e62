#include "tokengraft/train/contrastive.h"
#include "tokengraft/train/embedder.h"

#include "loaded_model.h"

namespace tokengraft::python {
namespace {

using Texts = std::vector<std::string>;

Embedder load_embedder(const Source& base, const py::dict& given) {
  using Text = std::optional<std::string>;
  using Count = std::optional<std::int64_t>;
  const auto pooling = field<Text>(given, "pooling");
  const EmbedOptions options{field<Text>(given, "prompt"),
                             field<Text>(given, "prompt_name"),
                             pooling ? std::optional(parse_pooling(*pooling)) : std::nullopt,
                             field<std::optional<bool>>(given, "normalize"),
                             field<Count>(given, "dims"),
                             field<Count>(given, "max_len")};
  LoadOptions load{.device = parse_device(field<std::string>(given, "device")),
                   .ops = parse_ops(field<std::string>(given, "ops"))};
  load.set_dtype(field<Text>(given, "dtype").value_or(""));
  const auto weights = field<Text>(given, "weights");
  if (weights) load.weights = parse_weights(*weights);
  const auto adapter = field<std::optional<Path>>(given, "adapter");
  return released([&] {
    auto files = adapter ? std::optional(AdapterFiles::open(*adapter)) : std::nullopt;
    if (files && weights) files->record.weights = load.weights;
    return Embedder(opened(base), options, load, files);
  });
}

}  // namespace

void bind_embedders(py::module_& module) {
  // _embedder.py gives these their signatures.
  py::class_<Embedder>(module, "LoadedEmbedder")
      .def(py::init(&load_embedder))
      .def_property_readonly("dims", &Embedder::dims)
      .def_property_readonly("model", [](const Embedder& self) { return LoadedModel{self.opened()}; })
      .def("embed",
           [](const Embedder& self, const Texts& texts) {
             const auto made = released([&] { return self.embed(texts); });
             return std::tuple(made.vectors, made.truncated, made.unknown);
           })
      .def("forward", [](const Embedder& self, const Texts& texts, std::int64_t chunk_tokens) {
        return released([&] { return self.forward(texts, {}, chunk_tokens); });
      });
  module.def("contrastive_loss", &contrastive_loss, "anchors"_a, "candidates"_a, py::kw_only(),
             "scale"_a = kContrastiveScale,
             "The mean cross-entropy of choosing candidate i for anchor i by their cosines. Further candidates are "
             "negatives.");
}

}  // namespace tokengraft::python
