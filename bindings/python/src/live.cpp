#include <ATen/ATen.h>

#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/adapter_files.h"

#include "loaded_model.h"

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

/// A decoder's size is fixed, so one that no adapter is bound to is loaded anew for a file of another size.
void fit_to_file(LoadedModel& self, const Path& folder) {
  const auto old = self.open;
  // One without a head may be an Embedder's, which would keep the old decoder.
  if (old.adapter || old.model->default_hooks() || !old.model->config().has_head) return;
  self = released([&] {
    const auto stored = StoredEmbeddings::open(folder);
    if (!stored || stored->input.shape()[0] == old.model->config().vocab_size) return self;
    const auto llopa = llopa_of(*old.model);
    const auto open = open_model(load_embeddings(old.checkpoint, folder).value().model, std::nullopt, self.options,
                                 llopa ? LlopaChoice{llopa->lower_k(), llopa->system_prefill()} : LlopaChoice());
    return LoadedModel::of(open, self.options);
  });
}

using Own = std::variant<LoadedModel*, BoundAdapter*>;

/// The decoder of a model or an adapter, and the adapter that its passes go through.
std::pair<std::shared_ptr<Decoder>, AdapterChoice> parts_of(const Own& own) {
  if (const auto* bound = std::get_if<BoundAdapter*>(&own)) return {(*bound)->adapter->model(), (*bound)->adapter};
  return {std::get<LoadedModel*>(own)->open.model, AdapterChoice()};
}

void bind_own_files(py::module_& module) {
  module.def("own_tables", [](const Own& own) {
    const auto parts = parts_of(own);
    return released([&] { return tables_in_use(*parts.first, parts.second); });
  });
  module.def("own_specials", [](const Own& own) {
    const auto parts = parts_of(own);
    return specials_in_use(*parts.first, parts.second);
  });
  module.def("save_own_embeddings", [](const Own& own, const Path& folder, bool lm_head) {
    const auto parts = parts_of(own);
    run_released([&] { save_embeddings(*parts.first, folder, {lm_head, kReplace}, parts.second); });
  });
  module.def("load_own_embeddings", [](const Own& own, const Path& folder) {
    if (const auto* model = std::get_if<LoadedModel*>(&own)) fit_to_file(**model, folder);
    const auto parts = parts_of(own);
    const auto* bound = std::get_if<BoundAdapter*>(&own);
    const auto owner = bound != nullptr ? (*bound)->owner.lock() : nullptr;
    auto* model = bound != nullptr ? owner.get() : std::get<LoadedModel*>(own);
    return released([&] {
      if (!load_embeddings(*parts.first, folder, parts.second)) return false;
      // Its checkpoint stands for it where a function takes a stored model.
      if (model != nullptr && model->open.model == parts.first)
        model->open.checkpoint = load_embeddings(model->open.checkpoint, folder).value().model;
      return true;
    });
  });
}

}  // namespace

void bind_live(py::module_& module) {
  bind_tables(module);
  bind_llopa_files(module);
  bind_own_files(module);
}

}  // namespace tokengraft::python
