#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/inspect.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "arguments.h"

namespace tokengraft::python {
namespace {

class ChatTokenizer : public Tokenizer {
 public:
  explicit ChatTokenizer(Checkpoint checkpoint)
      : Tokenizer(load_tokenizer(checkpoint)), checkpoint_(std::move(checkpoint)) {}

  /// Made on first use, as a model may have no template. Call it with the GIL.
  const ChatEncoder& chat() { return chat_ ? *chat_ : chat_.emplace(checkpoint_, *this); }

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  Checkpoint checkpoint_;
  std::optional<ChatEncoder> chat_;
};

/// The model's name, and the files that its tokenizer and chat template are read from. No path need stay.
py::tuple pickled(const ChatTokenizer& self) {
  py::dict files;
  for (const auto& [name, content] : self.checkpoint().files) {
    if (is_tokenizer_file(name) || (name.ends_with(".json") && !Path(name).has_parent_path()))
      files[py::bytes(name)] = py::bytes(content.text());
  }
  return py::make_tuple(py::bytes(self.checkpoint().name), files);
}

std::shared_ptr<ChatTokenizer> unpickled(const py::tuple& state) {
  Checkpoint checkpoint{.name = state[0].cast<std::string>()};
  for (const auto& [name, content] : state[1].cast<std::map<std::string, std::string>>())
    checkpoint.files[name] = Bytes::of_text(content);
  return released([&] { return std::make_shared<ChatTokenizer>(checkpoint); });
}

constexpr const char* kOpenDoc = R"(Opens a model, and reads only its headers.

Args:
    source: A model folder, a checkpoint file or a Hugging Face name.
    weights: False where only the config or the tokenizer is wanted. The weights are then not downloaded.
    stock_architecture: Ignores the model code that the config's auto_map names.
    vocab: For a BLZT file: its vocab.json.
    blzt_variant: For a BLZT file: "plain", "rope" or "scaled".
    blzt_grouping: For a BLZT file with grouped heads: "blocks" or "cyclic".)";

constexpr const char* kChatArguments = R"(

Args:
    messages: Dicts with a "role" and a "content", as transformers takes them.
    add_generation_prompt: Ends with the start of the assistant's turn.
    continue_final_message: Ends where the last message's content does.
    tools: The JSON schemas of the tools that the model may call.
    variables: Whatever else the template reads.)";

constexpr const char* kSpecialsArgument = "    add_special_tokens: Adds those that the tokenizer puts around a text.";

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
            return released(
                [&] { return Source{source, {vocab, variant, grouping}, stock_architecture}.base(weights); });
          },
          "source"_a, py::kw_only(), "weights"_a = true, "stock_architecture"_a = false, "vocab"_a = py::none(),
          "blzt_variant"_a = py::none(), "blzt_grouping"_a = BlztOptions{}.grouping, kOpenDoc)
      .def_readonly("name", &Checkpoint::name, "As it was named to `open`.")
      .def_readonly("path", &Checkpoint::path, "Where it lies.")
      .def_property_readonly("new_ids", &recorded_new_ids, "The ids that edits have added since it was last trained.")
      .def_property_readonly(
          "shapes",
          [](const Checkpoint& self) {
            std::map<std::string, Shape> shapes;
            for (const auto& [name, tensor] : self.tensors) shapes[name] = tensor.shape();
            return shapes;
          },
          "Each tensor's shape, by its name.")
      .def(
          "tensor",
          [](const Checkpoint& self, const std::string& name) {
            return released([&] { return self.tensor(name).map(); });
          },
          "name"_a,
          "A tensor, mapped from its file where it can be. Writes to it never reach the file.\n\nArgs:\n    name: One "
          "of `shapes`.")
      .def(
          "config",
          [](const Checkpoint& self, const std::string& file) { return from_json(dump_config(self.config(file))); },
          "file"_a = "config.json",
          "A JSON file of the model as a dict, which is empty if there is no such file.\n\nArgs:\n    file: Its name "
          "in the folder.")
      .def(
          "inspect", [](const Checkpoint& self) { return from_json(dump_json(inspect(self))); },
          "What the command `inspect` prints with --json.")
      .def("__repr__", [](const Checkpoint& self) {
        std::int64_t values = 0;
        for (const auto& tensor : self.tensors) values += c10::multiply_integers(tensor.second.shape());
        return repr_of("Checkpoint", py::dict("name"_a = printable(self.name), "tensors"_a = self.tensors.size(),
                                              "values"_a = values, "new_ids"_a = recorded_new_ids(self)));
      });

  module.def("save", [](const Arguments& given) {
    const auto source = given.source("checkpoint");
    const auto folder = given.get<Path>("folder");
    const SaveOptions options{given.flag("force"), given.flag("sync"), given.flag("link")};
    run_released([&] { save(source.whole(), folder, options); });
  });
}

void bind_tokenizer(py::module_& module) {
  py::class_<ChatTokenizer, std::shared_ptr<ChatTokenizer>>(module, "Tokenizer",
                                                            "A model's tokenizer and chat template.")
      .def(
          "encode",
          [](const ChatTokenizer& self, const std::string& text, bool special) {
            return released([&] { return self.encode(text, {special}); });
          },
          "text"_a, py::kw_only(), "add_special_tokens"_a = true,
          concat("The ids of a text.\n\nArgs:\n    text: Any string.\n", kSpecialsArgument).c_str())
      .def(
          "encode_batch",
          [](const ChatTokenizer& self, const std::vector<std::string>& texts, bool special) {
            return released([&] { return self.encode_batch(texts, {special}, at::get_num_threads()); });
          },
          "texts"_a, py::kw_only(), "add_special_tokens"_a = true,
          concat("The ids of many texts, on all threads.\n\nArgs:\n    texts: A list of strings.\n", kSpecialsArgument)
              .c_str())
      .def(
          "decode",
          [](const ChatTokenizer& self, const py::object& given, bool skip) {
            const auto ids = Arguments(py::dict("ids"_a = given)).list<std::int64_t>("ids");
            return released([&] { return self.decode(ids, {skip}); });
          },
          "ids"_a, py::kw_only(), "skip_special_tokens"_a = false,
          "The text of some ids.\n\nArgs:\n    ids: A list, an array or a tensor.\n    skip_special_tokens: Leaves "
          "those out.")
      .def("render_chat", chat_method([](const ChatEncoder& chat, const auto& messages, const auto& options) {
             return chat.render(messages, options).text;
           }),
           "messages"_a, py::kw_only(), "add_generation_prompt"_a = false, "continue_final_message"_a = false,
           "tools"_a = py::none(), "variables"_a = py::none(),
           concat("The text that the chat template makes of the messages.", kChatArguments).c_str())
      .def("encode_chat", chat_method([](const ChatEncoder& chat, const auto& messages, const auto& options) {
             return chat.encode(messages, options).ids;
           }),
           "messages"_a, py::kw_only(), "add_generation_prompt"_a = false, "continue_final_message"_a = false,
           "tools"_a = py::none(), "variables"_a = py::none(),
           concat("The ids of a chat. A token that frames turns is plain text inside a message.", kChatArguments)
               .c_str())
      .def("id_of", &Tokenizer::id_of, "token"_a,
           "A token's id, or None.\n\nArgs:\n    token: As the vocabulary spells it.")
      .def("token_of", &Tokenizer::token_of, "id"_a,
           "An id's token as the vocabulary spells it, or None.\n\nArgs:\n    id: From 0.")
      .def("__len__", &Tokenizer::id_count)
      .def("__repr__",
           [](const ChatTokenizer& self) {
             return repr_of("Tokenizer",
                            py::dict("name"_a = printable(self.checkpoint().name), "ids"_a = self.id_count()));
           })
      .def(py::pickle(&pickled, &unpickled));
  module.def("load_tokenizer", [](const Arguments& given) {
    return released([source = given.source("model")] { return std::make_shared<ChatTokenizer>(source.base(false)); });
  });
}

}  // namespace

void bind_checkpoints(py::module_& module) {
  bind_checkpoint(module);
  bind_tokenizer(module);
}

}  // namespace tokengraft::python
