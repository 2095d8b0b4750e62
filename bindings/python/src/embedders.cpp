#include "tokengraft/train/contrastive.h"
#include "tokengraft/train/embedder.h"

#include "arguments.h"

// _embedder.py gives these their signatures.

namespace tokengraft::python {
namespace {

Embedder load_embedder(const Arguments& given) {
  const auto source = given.source("base");
  const auto options = given.embed_options();
  const auto load = given.load_options();
  return released([&] { return Embedder(source.base(), options, load, source.adapter_files()); });
}

}  // namespace

void bind_embedders(py::module_& module) {
  py::class_<Embedder>(module, "LoadedEmbedder")
      .def(py::init(&load_embedder))
      .def_property_readonly("dims", &Embedder::dims)
      .def_property_readonly("name", [](const Embedder& self) { return printable(self.sources().front().string()); })
      .def_property_readonly("model", [](const Embedder& self) { return LoadedModel{self.opened()}; })
      .def("embed",
           [](const Embedder& self, const Texts& texts) {
             const auto made = released([&] { return self.embed(texts); });
             return std::tuple(made.vectors, made.truncated, made.unknown);
           })
      .def("forward", [](const Embedder& self, const Texts& texts, std::int64_t chunk_tokens) {
        return released([&] { return self.forward(texts, {}, chunk_tokens); });
      });
  module.def("contrastive_loss", [](const Arguments& given) {
    return contrastive_loss(given.tensor("anchors"), given.tensor("candidates"), given.get<double>("scale"));
  });
}

}  // namespace tokengraft::python
