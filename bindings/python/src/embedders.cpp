#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/contrastive.h"
#include "tokengraft/train/embedder.h"

#include "arguments.h"

// _embedder.py gives these their signatures.

namespace tokengraft::python {
namespace {

struct LoadedEmbedder : Embedder {
  VectorQuantizer quantizer;
  bool is_static;
};

LoadedEmbedder load_embedder(const Arguments& given) {
  const auto source = given.source("base");
  const auto options = given.embed_options();
  const auto quantize = given.quantize_options();
  const auto load = given.load_options();
  return released([&] {
    const auto base = source.base();
    const Embedder embedder(base, options, load, source.adapter_files());
    return LoadedEmbedder{embedder, VectorQuantizer(embedder, quantize), is_static_model(base)};
  });
}

}  // namespace

void bind_embedders(py::module_& module) {
  py::class_<LoadedEmbedder>(module, "LoadedEmbedder")
      .def(py::init(&load_embedder))
      .def_property_readonly("dims", &Embedder::dims)
      .def_readonly("is_static", &LoadedEmbedder::is_static)
      .def_property_readonly("ranges",
                             [](const LoadedEmbedder& self) {
                               const auto& ranges = self.quantizer.ranges();
                               return ranges.defined() ? std::optional(ranges.clone()) : std::nullopt;
                             })
      .def_property_readonly("name",
                             [](const LoadedEmbedder& self) { return printable(self.sources().front().string()); })
      .def_property_readonly("model", [](const LoadedEmbedder& self) { return LoadedModel{self.opened()}; })
      .def("embed",
           [](const LoadedEmbedder& self, const Texts& texts) {
             const auto made = released([&] { return self.embed(texts); });
             return std::tuple(
                 self.quantizer.quantized(made.vectors), made.truncated, made.unknown,
                 self.quantizer.clipping_warning(self.quantizer.clipped(made.vectors), std::ssize(texts)));
           })
      .def("forward", [](const LoadedEmbedder& self, const Texts& texts, std::int64_t chunk_tokens) {
        return released([&] { return self.forward(texts, {}, chunk_tokens); });
      });
  module.def("contrastive_loss", [](const Arguments& given) {
    return contrastive_loss(given.tensor("anchors"), given.tensor("candidates"), given.get<double>("scale"));
  });
  module.def("cosent_loss", [](const Arguments& given) {
    const auto scores = at::tensor(given.get<std::vector<double>>("scores"), at::kDouble);
    return cosent_loss(given.tensor("first"), given.tensor("second"), scores, given.get<double>("scale"));
  });
}

}  // namespace tokengraft::python
