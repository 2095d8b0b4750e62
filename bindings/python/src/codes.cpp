#include "tokengraft/surgery/add_tokens.h"

#include "arguments.h"

// _edits.py gives make_codes its signature.

namespace tokengraft::python {
namespace {

constexpr const char* kOpenCodesDoc = R"(Reads what `save` or the command `embeddings codes` wrote.

Args:
    file: The JSON Lines, which have their centroids beside them.
)";

constexpr const char* kSaveCodesDoc = R"(Writes a line for each item to F.jsonl, and F.centroids.safetensors beside it.

Args:
    file: F.jsonl.
    force: Replaces the files if they exist.
    sync: Flushes to disk before they appear.
)";

Codes codes_of_vectors(const Arguments& given) {
  const CodeOptions options{given.get<std::int64_t>("levels"), given.get<std::int64_t>("size"),
                            given.get<std::uint64_t>("seed")};
  if (py::isinstance<py::str>(given.raw("vectors")) || py::hasattr(given.raw("vectors"), "__fspath__"))
    return released([&, file = given.get<Path>("vectors")] { return make_codes(file, options); });
  if (!given.has("vectors")) given.refuse("vectors");
  const auto vectors = given.tensor("vectors");
  return released([&] { return make_codes(vectors, options); });
}

}  // namespace

void bind_codes(py::module_& module) {
  py::class_<Codes>(module, "Codes", "A code for each of some items, and the centroids that its numbers stand for.")
      .def_static(
          "open", [](const Path& file) { return released([&] { return Codes::open(file); }); }, "file"_a, kOpenCodesDoc)
      .def_readonly("codes", &Codes::codes, "[items, levels], with one more column if there were collisions.")
      .def_readonly("centroids", &Codes::centroids, "[clusters, width] for each level.")
      .def_readonly("errors", &Codes::errors,
                    "After each level, the squared error as a share of the variance. `open` leaves it empty.")
      .def("texts", &Codes::texts, "One for each item, such as '<a_12><b_3><c_200>'.")
      .def("tokens", &Codes::tokens, "Those that the texts are made of, level by level.")
      .def(
          "save",
          [](const Codes& self, const Path& file, bool force, bool sync) {
            run_released([&] { self.save(file, {force, sync}); });
          },
          "file"_a, py::kw_only(), "force"_a = false, "sync"_a = true, kSaveCodesDoc)
      .def("__repr__", [](const Codes& self) {
        return repr_of("Codes", py::dict("items"_a = self.codes.size(0), "levels"_a = self.codes.size(1)));
      });
  module.def("make_codes", &codes_of_vectors);
}

}  // namespace tokengraft::python
