#include <mutex>

#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/inspect.h"
#include "tokengraft/io/stock_architecture.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "binding.h"

namespace tokengraft::python {
namespace {

class ChatTokenizer : public Tokenizer {
 public:
  explicit ChatTokenizer(Checkpoint checkpoint)
      : Tokenizer(load_tokenizer(checkpoint)), checkpoint_(std::move(checkpoint)) {}

  /// Made on first use, as a model may have no template. Call it with the GIL.
  const ChatEncoder& chat() { return chat_ ? *chat_ : chat_.emplace(checkpoint_, *this); }

 private:
  Checkpoint checkpoint_;
  std::optional<ChatEncoder> chat_;
};

/// A method that gives `use(encoder, messages, options)`.
template <class Use>
auto chat_method(Use use) {
  return [use](ChatTokenizer& self, const py::object& messages, bool add_generation_prompt, bool continue_final_message,
               const py::object& tools, const std::optional<py::dict>& variables) {
    ChatOptions options{add_generation_prompt, false, to_json(variables.value_or(py::dict())), continue_final_message};
    if (!tools.is_none()) options.variables["tools"] = to_json(tools);
    return use(self.chat(), parse_messages(to_json(messages).dump(), "messages"), options);
  };
}

void bind_checkpoint(py::module_& module) {
  py::class_<Checkpoint, std::shared_ptr<Checkpoint>>(module, "Checkpoint",
                                                      "Named lazy tensors and the files that travel with them.")
      .def_static(
          "open",
          [](const Path& source, bool weights, bool stock_architecture, const std::optional<Path>& vocab,
             const std::optional<std::string>& variant, const std::string& grouping) {
            return released([&] {
              auto checkpoint = Checkpoint::open(source, {weights, {vocab, variant, grouping}});
              return stock_architecture ? with_stock_architecture(std::move(checkpoint)) : checkpoint;
            });
          },
          "source"_a, py::kw_only(), "weights"_a = true, "stock_architecture"_a = false, "vocab"_a = py::none(),
          "blzt_variant"_a = py::none(), "blzt_grouping"_a = BlztOptions{}.grouping)
      .def_readonly("name", &Checkpoint::name)
      .def_readonly("path", &Checkpoint::path)
      .def_property_readonly("new_ids", &recorded_new_ids)
      .def_property_readonly("shapes",
                             [](const Checkpoint& self) {
                               std::map<std::string, Shape> shapes;
                               for (const auto& [name, tensor] : self.tensors) shapes[name] = tensor.shape();
                               return shapes;
                             })
      .def(
          "tensor",
          [](const Checkpoint& self, const std::string& name) {
            return released([&] { return self.tensor(name).map(); });
          },
          "name"_a)
      .def(
          "config",
          [](const Checkpoint& self, const std::string& file) { return from_json(dump_config(self.config(file))); },
          "file"_a = "config.json")
      .def("inspect", [](const Checkpoint& self) { return from_json(dump_json(inspect(self))); });

  module.def(
      "save",
      [](const Checkpoint& checkpoint, const Path& folder, bool force, bool sync, bool link) {
        run_released([&] { save(checkpoint, folder, {force, sync, link}); });
      },
      "checkpoint"_a, "folder"_a, py::kw_only(), "force"_a = false, "sync"_a = true, "link"_a = false,
      "Streams a checkpoint to a model folder, which appears whole or not at all.");
  module.def(
      "doctor",
      [](const Source& model, bool quick) {
        return from_json(
            released([&] { return dump_json(tokengraft::json_of(doctor(opened(model), {.quick = quick}))); }));
      },
      "model"_a, py::kw_only(), "quick"_a = false, "Checks a model, and gives what it finds.");
}

void bind_tokenizer(py::module_& module) {
  py::class_<ChatTokenizer, std::shared_ptr<ChatTokenizer>>(module, "Tokenizer",
                                                            "A model's tokenizer and chat template.")
      .def(
          "encode",
          [](const ChatTokenizer& self, const std::string& text, bool special) {
            return released([&] { return self.encode(text, {special}); });
          },
          "text"_a, py::kw_only(), "add_special_tokens"_a = true)
      .def(
          "encode_batch",
          [](const ChatTokenizer& self, const std::vector<std::string>& texts, bool special) {
            return released([&] { return self.encode_batch(texts, {special}, at::get_num_threads()); });
          },
          "texts"_a, py::kw_only(), "add_special_tokens"_a = true)
      .def(
          "decode",
          [](const ChatTokenizer& self, const Ids& ids, bool skip) {
            return released([&] { return self.decode(ids, {skip}); });
          },
          "ids"_a, py::kw_only(), "skip_special_tokens"_a = false)
      .def("render_chat", chat_method([](const ChatEncoder& chat, const auto& messages, const auto& options) {
             return chat.render(messages, options).text;
           }),
           "messages"_a, py::kw_only(), "add_generation_prompt"_a = false, "continue_final_message"_a = false,
           "tools"_a = py::none(), "variables"_a = py::none(), "The text that the chat template makes of the messages.")
      .def("encode_chat", chat_method([](const ChatEncoder& chat, const auto& messages, const auto& options) {
             return chat.encode(messages, options).ids;
           }),
           "messages"_a, py::kw_only(), "add_generation_prompt"_a = false, "continue_final_message"_a = false,
           "tools"_a = py::none(), "variables"_a = py::none(),
           "The ids of that text. A token that frames turns is plain text inside a message.")
      .def("id_of", &Tokenizer::id_of, "token"_a)
      .def("token_of", &Tokenizer::token_of, "id"_a)
      .def("__len__", &Tokenizer::id_count);
  module.def(
      "load_tokenizer",
      [](const Source& model) {
        return released([&] { return std::make_shared<ChatTokenizer>(opened(model, {.weights = false})); });
      },
      "model"_a, "The tokenizer of a model, which reads no weights.");
}

}  // namespace

Checkpoint opened(const Source& source, const OpenOptions& options) {
  if (const auto* path = std::get_if<Path>(&source)) return Checkpoint::open(*path, options);
  const auto& checkpoint = std::get<std::shared_ptr<Checkpoint>>(source);
  if (!checkpoint) fail(ErrorKind::usage, "Give a Checkpoint, a path or a model's name, not None.");
  return *checkpoint;
}

void bind_checkpoints(py::module_& module) {
  bind_checkpoint(module);
  bind_tokenizer(module);
}

}  // namespace tokengraft::python
