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

/// They live as long as the tuple, which no other thread can change.
std::vector<std::string_view> views_of(const py::tuple& texts) {
  std::vector<std::string_view> views;
  views.reserve(texts.size());
  for (const py::handle text : texts) {
    if (PyBytes_Check(text.ptr())) {
      views.emplace_back(PyBytes_AsString(text.ptr()), PyBytes_Size(text.ptr()));
      continue;
    }
    if (!PyUnicode_Check(text.ptr()))
      throw py::type_error(
          concat("Text ", views.size() + 1, " must be a str, not ", Py_TYPE(text.ptr())->tp_name, "."));
    Py_ssize_t size = 0;
    const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
    if (bytes == nullptr) {
      if (!PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) throw py::error_already_set();
      PyErr_Clear();
      fail(ErrorKind::damaged, "Text ", views.size() + 1, " is not valid UTF-8: it has a lone surrogate.");
    }
    views.emplace_back(bytes, size);
  }
  return views;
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
           [](const LoadedEmbedder& self, const py::tuple& given) {
             const auto texts = views_of(given);
             const auto made = released([&] { return self.embed_views(texts); });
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
