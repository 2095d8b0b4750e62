#include "tokengraft/core/error.h"
#include "tokengraft/train/teacher.h"

#include "arguments.h"

namespace tokengraft::python {
namespace {

using Rows = std::vector<Ids>;

/// From ids, or lists of them, as sequences or tensors.
Rows rows_of(const py::object& value, const char* name) {
  const auto json = to_json(value);
  const auto is_list = [](const OrderedJson& list) {
    return list.is_array() &&
           std::ranges::all_of(list, [](const auto& id) { return id.is_number_integer() || id.is_boolean(); });
  };
  const auto rows = is_list(json) ? OrderedJson::array({json}) : json;
  if (!rows.is_array() || !std::ranges::all_of(rows, is_list))
    throw py::type_error(concat(name, " must be whole numbers, or lists of them."));
  Rows result;
  for (const auto& row : rows) {
    auto& ids = result.emplace_back();
    for (const auto& id : row) ids.push_back(id.is_boolean() ? std::int64_t{id.get<bool>()} : id.get<std::int64_t>());
  }
  return result;
}

Batch make_batch(const py::object& ids, const py::object& labels, const py::object& attention_mask) {
  const auto padded = rows_of(ids, "ids");
  const auto shaped_like_ids = [&](const py::object& value, const char* name) {
    auto rows = value.is_none() ? padded : rows_of(value, name);
    if (!std::ranges::equal(rows, padded, {}, &Ids::size, &Ids::size))
      fail(ErrorKind::mismatch, "`", name, "` must have the shape of `ids`.");
    return rows;
  };
  const auto targets = shaped_like_ids(labels, "labels");
  const auto mask = shaped_like_ids(attention_mask, "attention_mask");

  Rows documents(padded.size());
  Ids kept_targets;
  for (std::size_t row = 0; row < padded.size(); ++row) {
    for (std::size_t i = 0; i < padded[row].size(); ++i) {
      if (!attention_mask.is_none() && mask[row][i] == 0) continue;
      documents[row].push_back(padded[row][i]);
      kept_targets.push_back(targets[row][i]);
    }
  }
  return Batch::of(PackedTokens::pack(documents), at::tensor(kept_targets, at::kLong));
}

Reduction reduction_of(const std::string& name) {
  if (name == "mean") return Reduction::mean;
  if (name == "sum") return Reduction::sum;
  if (name == "none") return Reduction::per_token;
  fail(ErrorKind::usage, "`reduction` takes mean, sum or none, not ", in_quotes(name), ".");
}

}  // namespace

void bind_batches(py::module_& module) {
  py::class_<Batch>(module, "Batch", "Documents to score, packed end to end with no padding.")
      .def(py::init(&make_batch), "ids"_a, "labels"_a = py::none(), py::kw_only(), "attention_mask"_a = py::none(),
           R"(Packs documents that are ids already. Model.batch makes one from text.

Args:
    ids: One document or many, as lists, an array or a tensor.
    labels: As transformers takes them: not shifted, and -100 where nothing is scored. By default the ids.
    attention_mask: Where it is 0, a token is left out.)")
      .def_property_readonly(
          "ids", [](const Batch& self) { return self.tokens.ids; }, "[T]")
      .def_property_readonly(
          "positions", [](const Batch& self) { return self.tokens.positions; }, "[T]")
      .def_property_readonly(
          "lengths", [](const Batch& self) { return self.tokens.lengths; }, "Of the documents.")
      .def_readonly("labels", &Batch::labels,
                    "[T], already shifted: the id that should come after each token, or -100.")
      .def_readonly("items", &Batch::items, "In a Trainer, the numbers that its source was asked for.")
      .def_property_readonly("label_count", &Batch::label_count, "How many tokens are scored.")
      .def("__repr__", [](const Batch& self) {
        return repr_of("Batch", py::dict("documents"_a = self.tokens.lengths.size(), "tokens"_a = self.tokens.size(),
                                         "labels"_a = self.label_count()));
      });

  py::class_<Pass>(module, "Pass", "One run of a model over a batch. It remembers its adapter.")
      .def_property_readonly("batch", &Pass::batch, "What the model ran on.")
      .def("__repr__",
           [](const Pass& self) {
             return repr_of("Pass", py::dict("batch"_a = self.batch(), "hidden"_a = self.hidden().sizes().vec(),
                                             "requires_grad"_a = self.hidden().requires_grad()));
           })
      .def_property_readonly(
          "hidden", [](const Pass& self) { return self.hidden(); }, "The last hidden states, [T, d].")
      .def(
          "logits", [](const Pass& self) { return released([&] { return self.logits(); }); }, "[T, V], which is large.")
      .def(
          "without_adapter", [](const Pass& self) { return released([&] { return self.without_adapter(); }); },
          "The same batch through the model alone, with no gradient.")
      .def(
          "cross_entropy",
          [](const Pass& self, const std::string& reduction) {
            return released([&] { return cross_entropy(self, reduction_of(reduction)); });
          },
          "reduction"_a = "mean", R"(The cross-entropy of the labels. It never holds all the logits.

Args:
    reduction: "mean", "sum", or "none" for a loss for each token.)")
      .def(
          "kl_divergence",
          [](const Pass& self, const Pass& teacher, const std::string& reduction, double temperature,
             const Ids& unknown) {
            return released(
                [&] { return kl_divergence(self, teacher, reduction_of(reduction), {temperature, unknown}); });
          },
          "teacher"_a, "reduction"_a = "mean", py::kw_only(), "temperature"_a = 1.0, "unknown_ids"_a = py::tuple(),
          R"(KL(teacher || self), at the tokens that have a label.

Args:
    teacher: Another pass over the same batch, such as `without_adapter()`.
    reduction: "mean", "sum", or "none" for a loss for each token.
    temperature: Divides the logits of both.
    unknown_ids: Are left out of the teacher's softmax, as new tokens should be.)");

  // _teacher.py gives this its signatures.
  py::class_<Teacher>(module, "Teacher")
      .def(py::init([](const LoadedModel& student, const Arguments& given) {
        const auto source = given.second_source("teacher");
        const auto dtype = given.has("dtype") ? std::optional(given.load_options().dtype) : std::nullopt;
        return released([&] { return Teacher(source.whole(), student.open, dtype); });
      }))
      .def("loss",
           [](const Teacher& self, const Pass& student, const std::string& reduction) {
             return released([&] { return self.loss(student, reduction_of(reduction)); });
           })
      .def("samples", [](const Teacher& self, std::int64_t seq_len, std::uint64_t seed) {
        return py::cpp_function([batch = self.samples(seq_len, seed).batch](const Ids& items) {
          return released([&] { return batch(items); });
        });
      });
}

}  // namespace tokengraft::python
