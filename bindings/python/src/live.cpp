#include <ATen/ATen.h>

#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"

#include "binding.h"

// What _live.py and _llopa.py need of the library. None of it is public.

namespace tokengraft::python {
namespace {

using Tensors = std::vector<at::Tensor>;
using Tables = std::vector<LiveTable>;

/// As Python's own save functions do, these replace a file that is there.
constexpr WriteOptions kReplace{.force = true};

void bind_tables(py::module_& module) {
  py::enum_<TableRole>(module, "Role")
      .value("input", TableRole::input)
      .value("head", TableRole::head)
      .value("bias", TableRole::bias)
      .value("other", TableRole::other)
      .value("compressed_ids", TableRole::compressed_ids);
  py::class_<LiveTable>(module, "LiveTable")
      .def(py::init<at::Tensor, TableRole, std::int64_t>())
      .def_readonly("tensor", &LiveTable::tensor)
      .def_readonly("role", &LiveTable::role)
      .def_readonly("axis", &LiveTable::axis);

  module.def("checkpoint_of",
             [](const std::map<std::string, at::Tensor>& tensors, const std::map<std::string, std::string>& files) {
               Checkpoint checkpoint{.name = "the model"};
               for (const auto& [name, tensor] : tensors) checkpoint.tensors.emplace(name, LazyTensor(tensor));
               for (const auto& [name, content] : files) checkpoint.files[name] = Bytes::of_text(content);
               return checkpoint;
             });
  module.def("planned_files_of", [](const VocabEdit& edit) {
    py::dict files;
    for (const auto& [name, content] : edit.planned_for.value_or(std::map<std::string, Bytes>()))
      files[py::str(name)] = py::bytes(content.text());
    return files;
  });
  module.def("files_of", [](const Checkpoint& checkpoint) {
    py::dict files;
    for (const auto& [name, content] : checkpoint.files) files[py::str(name)] = py::bytes(content.text());
    return files;
  });
  module.def("find_tables",
             [](const Checkpoint& checkpoint, const std::string& input, const decltype(TableHints::axes)& axes) {
               std::vector<std::tuple<std::string, TableRole, std::int64_t>> found;
               for (const auto& table : released([&] { return find_tables(checkpoint, {input, axes}); }).all)
                 found.emplace_back(table.name, table.role, table.axis);
               return found;
             });
  module.def("add_tokens_live", [](const Checkpoint& base, const std::string& input,
                                   const decltype(TableHints::axes)& axes, const std::vector<std::string>& tokens,
                                   bool special, bool single_word, const InitOptions& init, std::int64_t multiple_of,
                                   const std::map<std::string, std::string>& roles, bool inside_words,
                                   const std::optional<at::Tensor>& vectors) {
    return released([&] {
      return add_tokens(
          Vocabulary::of(base, {input, axes}), tokens,
          {special, single_word, init, multiple_of, roles, {}, inside_words, {}, {}, vectors.value_or(at::Tensor())});
    });
  });
  module.def("apply_live", [](const VocabEdit& edit, const Tables& tables) {
    run_released([&] { tokengraft::apply(edit, tables); });
  });
}

void bind_llopa_files(py::module_& module) {
  module.def("write_backbone", [](const Path& folder, const std::string& name) {
    run_released([&] { write_backbone(folder, name, kReplace); });
  });
  module.def("read_backbone", &read_backbone);
  module.def("save_embeddings", [](const Tables& tables, const Path& folder, bool lm_head) {
    run_released([&] { save_embeddings(tables, folder, {lm_head, kReplace}); });
  });
  module.def("load_embeddings", [](const Tables& tables, const Path& folder) {
    return released([&] { return load_embeddings(tables, folder); });
  });
  module.def("save_specials", [](const Tensors& specials, const Path& folder) {
    return released([&] { return save_specials(specials, folder, kReplace); });
  });
  module.def("load_specials", [](const Tensors& specials, const Path& folder) {
    return released([&] { return load_specials(specials, folder); });
  });
  module.def("init_specials", [](const Tensors& specials, const at::Tensor& table, std::uint64_t seed) {
    return released([&] { return init_specials(specials, table, {.seed = seed}); });
  });
}

}  // namespace

void bind_live(py::module_& module) {
  bind_tables(module);
  bind_llopa_files(module);
}

}  // namespace tokengraft::python
