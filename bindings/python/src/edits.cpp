#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/extend.h"
#include "tokengraft/surgery/prune.h"
#include "tokengraft/surgery/resize.h"
#include "tokengraft/surgery/transplant.h"
#include "tokengraft/train/distill.h"

#include "binding.h"

namespace tokengraft::python {
namespace {

using Texts = std::vector<std::string>;
using TextMap = std::map<std::string, std::string>;
using Init = std::variant<std::string, InitOptions>;
using Files = std::variant<Path, std::vector<Path>>;

InitOptions options_of(const Init& init) {
  const auto* method = std::get_if<std::string>(&init);
  return method != nullptr ? InitOptions{.method = *method} : std::get<InitOptions>(init);
}

Corpus corpus_of(const Files& files, const Texts& texts) {
  const auto* file = std::get_if<Path>(&files);
  return {file != nullptr ? std::vector{*file} : std::get<std::vector<Path>>(files), texts};
}

py::dict dict_of(const VocabEdit::TokenIds& tokens) { return py::cast(tokens); }

void bind_types(py::module_& module) {
  const InitOptions defaults;
  py::class_<InitOptions>(module, "Init", "How new rows start: an initialiser's name, and its settings.")
      .def(py::init([](const std::string& method, double epsilon, std::uint64_t seed,
                       const std::optional<Source>& donor, std::int64_t k) {
             return released([&] {
               return InitOptions{method, epsilon, seed, donor ? std::optional(opened(*donor)) : std::nullopt, k};
             });
           }),
           "method"_a = defaults.method, py::kw_only(), "epsilon"_a = defaults.epsilon, "seed"_a = defaults.seed,
           "donor"_a = py::none(), "k"_a = defaults.k);
  py::class_<VocabEdit>(module, "VocabEdit", "A planned change of vocabulary, which `apply` carries out.")
      .def_readonly("old_rows", &VocabEdit::old_rows)
      .def_property_readonly("new_rows", &VocabEdit::new_rows)
      .def_property_readonly("new_ids", &VocabEdit::new_ids)
      .def_property_readonly("old_to_new", &VocabEdit::old_to_new)
      .def_property_readonly("added", [](const VocabEdit& self) { return dict_of(self.added); })
      .def_property_readonly("existing", [](const VocabEdit& self) { return dict_of(self.existing); });
}

}  // namespace

void bind_edits(py::module_& module) {
  bind_types(module);
  const auto method = InitOptions{}.method;
  module.def(
      "add_tokens",
      [](const Source& base, const Texts& tokens, bool special, bool single_word, const Init& init,
         std::int64_t multiple_of, const TextMap& roles, const TextMap& renames, bool inside_words,
         const std::vector<std::pair<std::string, std::int64_t>>& ranges, const TextMap& descriptions,
         const std::optional<at::Tensor>& vectors, const std::optional<Path>& chat_template) {
        return released([&] {
          AddTokensOptions options{special,
                                   single_word,
                                   options_of(init),
                                   multiple_of,
                                   roles,
                                   renames,
                                   inside_words,
                                   {},
                                   descriptions,
                                   vectors.value_or(at::Tensor())};
          for (const auto& [pattern, count] : ranges) options.ranges.push_back({pattern, count});
          if (chat_template) options.chat_template = NewChatTemplate::open(*chat_template);
          return add_tokens(opened(base), tokens, options);
        });
      },
      "base"_a, "tokens"_a = py::tuple(), py::kw_only(), "special"_a = false, "single_word"_a = false,
      "init"_a = method, "multiple_of"_a = 1, "roles"_a = TextMap(), "renames"_a = TextMap(), "inside_words"_a = false,
      "ranges"_a = py::tuple(), "descriptions"_a = TextMap(), "vectors"_a = py::none(), "chat_template"_a = py::none(),
      "Plans new tokens.");

  module.def(
      "resize",
      [](const Source& base, std::optional<std::int64_t> rows, std::int64_t multiple_of, const Init& init) {
        return released([&] { return resize(opened(base), {rows, multiple_of, options_of(init)}); });
      },
      "base"_a, "rows"_a = py::none(), py::kw_only(), "multiple_of"_a = 1, "init"_a = method,
      "Plans another number of rows.");
  module.def(
      "extend",
      [](const Source& base, const Files& corpus, const Texts& texts, std::int64_t count, const Texts& scripts,
         const Init& init, std::int64_t multiple_of) {
        return released([&] {
          const auto model = opened(base);
          return plan_edit(model, corpus_of(corpus, texts), options_of(init), [&](const auto& start, const auto& text) {
            return extend(model, text, {count, scripts, start, multiple_of});
          });
        });
      },
      "base"_a, "corpus"_a = py::tuple(), py::kw_only(), "texts"_a = py::tuple(), "count"_a = ExtendOptions{}.count,
      "scripts"_a = py::tuple(), "init"_a = method, "multiple_of"_a = 1,
      "Plans the tokens that shorten a corpus most.");
  module.def(
      "prune",
      [](const Source& base, const Files& corpus, const Texts& texts, const Ids& keep_ids,
         std::optional<std::int64_t> size, const Texts& scripts) {
        PruneOptions options{corpus_of(corpus, texts), keep_ids, size, scripts};
        if (options.corpus->files.empty() && texts.empty()) options.corpus.reset();
        return released([&] { return prune(opened(base), options); });
      },
      "base"_a, "corpus"_a = py::tuple(), py::kw_only(), "texts"_a = py::tuple(), "keep_ids"_a = py::tuple(),
      "size"_a = py::none(), "scripts"_a = py::tuple(), "Plans a smaller vocabulary.");
  module.def(
      "transplant",
      [](const Source& base, const Source& donor, const Init& init, std::int64_t multiple_of) {
        const TransplantOptions options{options_of(init), multiple_of};
        return released(
            [&] { return transplant(opened(base), opened(donor, {.weights = options.init.is("omp")}), options); });
      },
      "base"_a, "donor"_a, py::kw_only(), "init"_a = method, "multiple_of"_a = 1,
      "Plans giving a model the tokenizer of another.");
  module.def(
      "distill",
      [](const VocabEdit& edit, const Source& base, const Files& corpus, const Texts& texts, std::int64_t snippets,
         std::uint64_t seed, const std::string& device) {
        return released([&] {
          return distill(edit, opened(base), corpus_of(corpus, texts),
                         {.snippets = snippets, .seed = seed, .load = LoadOptions::on(device)});
        });
      },
      "edit"_a, "base"_a, "corpus"_a = py::tuple(), py::kw_only(), "texts"_a = py::tuple(),
      "snippets"_a = DistillOptions{}.snippets, "seed"_a = 0, "device"_a = "cpu",
      "The edit, with its new input rows trained to be read as their old pieces were.");
  module.def(
      "apply",
      [](const VocabEdit& edit, const Source& base) {
        return released([&] { return tokengraft::apply(edit, opened(base)); });
      },

      "edit"_a, "base"_a);
}

}  // namespace tokengraft::python
