#include <algorithm>

#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/extend.h"
#include "tokengraft/surgery/prune.h"
#include "tokengraft/surgery/resize.h"
#include "tokengraft/surgery/transplant.h"
#include "tokengraft/train/distill.h"

#include "arguments.h"

// _edits.py gives the functions their signatures.

namespace tokengraft::python {
namespace {

TableHints hints_of(const Arguments& given) {
  TableHints hints;
  given.take("table", hints.input);
  given.take("vocab_axis", hints.axes);
  return hints;
}

/// From a method's name, or an Init.
InitOptions init_of(const Arguments& given) {
  if (!py::hasattr(given.raw("init"), "method")) return {.method = given.get<std::string>("init")};
  const Arguments init{py::dict(given.raw("init").attr("__dict__"))};
  InitOptions options{init.get<std::string>("method"), init.get<double>("epsilon"), init.get<std::uint64_t>("seed")};
  init.take("k", options.k);
  if (init.has("donor")) options.donor = released([donor = init.second_source("donor")] { return donor.whole(); });
  return options;
}

Corpus corpus_of(const Arguments& given) {
  return {given.list<Path>("corpus"), given.get<Texts>("texts"), given.columns()};
}

/// Runs `plan(base, hints)` without the GIL.
template <class Plan>
auto on_base(const Arguments& given, const Plan& plan) {
  const auto source = given.source("base");
  const auto hints = hints_of(given);
  return released([&] { return plan(source.whole(), hints); });
}

VocabEdit plan_tokens(const Arguments& given) {
  const auto tokens = given.get<Texts>("tokens");
  AddTokensOptions options{.init = init_of(given), .vectors = given.tensor("vectors")};
  given.take("special", options.special);
  given.take("single_word", options.single_word);
  given.take("inside_words", options.inside_words);
  given.take("multiple_of", options.multiple_of);
  given.take("roles", options.roles);
  given.take("renames", options.renames);
  given.take("descriptions", options.descriptions);
  for (const auto& [pattern, count] : given.list<std::pair<std::string, std::int64_t>>("ranges"))
    options.ranges.push_back({pattern, count});
  const auto chat_template = given.maybe<Path>("chat_template");
  const auto codes = given.maybe<std::variant<Path, Codes>>("codes");
  return on_base(given, [&](const Checkpoint& base, const TableHints& hints) {
    if (codes) options.codes = codes->index() == 0 ? Codes::open(std::get<Path>(*codes)) : std::get<Codes>(*codes);
    if (chat_template) options.chat_template = NewChatTemplate::open(*chat_template);
    return add_tokens(Vocabulary::of(base, hints), tokens, options);
  });
}

VocabEdit plan_resize(const Arguments& given) {
  const ResizeOptions options{given.maybe<std::int64_t>("rows"), given.get<std::int64_t>("multiple_of"),
                              init_of(given)};
  return on_base(given, [&](const Checkpoint& base, const TableHints& hints) {
    return resize(Vocabulary::of(base, hints), options);
  });
}

/// Those that decide which tokens are learned.
ExtendOptions learning_of(const Arguments& given) {
  return {.count = given.get<std::int64_t>("count"),
          .scripts = given.list<std::string>("scripts"),
          .join_marks = given.flag("join_marks")};
}

py::object savings_of(const Arguments& given) {
  const auto options = learning_of(given);
  const auto corpus = corpus_of(given);
  std::optional<Corpus> held_out;
  if (given.has("eval_data"))
    held_out = Corpus{.files = given.list<Path>("eval_data"), .columns = corpus.columns, .must_have_columns = false};
  return from_json(on_base(given, [&](const Checkpoint& base, const TableHints& hints) {
    return dump_json(tokengraft::json_of(extend_savings(Vocabulary::of(base, hints), corpus, options, held_out)));
  }));
}

py::object stats_of(const Arguments& given) {
  const auto source = given.source("model");
  const auto corpus = corpus_of(given);
  return run_for_json([&] { return tokengraft::json_of(token_stats(source.base(false), corpus)); });
}

VocabEdit plan_extend(const Arguments& given) {
  auto options = learning_of(given);
  options.init = init_of(given);
  options.multiple_of = given.get<std::int64_t>("multiple_of");
  const auto corpus = corpus_of(given);
  return on_base(given, [&](const Checkpoint& base, const TableHints& hints) {
    return plan_edit(base, corpus, options.init, [&](const InitOptions& init, const Corpus& text) {
      options.init = init;
      return extend(Vocabulary::of(base, hints), text, options);
    });
  });
}

VocabEdit plan_prune(const Arguments& given) {
  PruneOptions options{corpus_of(given), given.get<Ids>("keep_ids"), given.maybe<std::int64_t>("size"),
                       given.list<std::string>("scripts")};
  if (options.corpus->files.empty() && options.corpus->texts.empty()) options.corpus.reset();
  return on_base(given, [&](const Checkpoint& base, const TableHints& hints) { return prune(base, options, hints); });
}

VocabEdit plan_transplant(const Arguments& given) {
  const auto donor = given.second_source("donor");
  const auto init = init_of(given);
  const auto multiple_of = given.get<std::int64_t>("multiple_of");
  const bool draft = given.flag("draft");
  return on_base(given, [&](const Checkpoint& base, const TableHints& hints) {
    return transplant(base, init.reads_donor() ? donor.whole() : donor.base(false), {init, multiple_of, hints, draft});
  });
}

VocabEdit distill_rows(const Arguments& given) {
  const auto edit = given.get<VocabEdit>("edit");
  const auto corpus = corpus_of(given);
  const DistillOptions options{.snippets = given.get<std::int64_t>("snippets"),
                               .seed = given.get<std::uint64_t>("seed"),
                               .load = LoadOptions::on(given.get<std::string>("device"))};
  return on_base(given,
                 [&](const Checkpoint& base, const TableHints&) { return distill(edit, base, corpus, options); });
}

}  // namespace

void bind_edits(py::module_& module) {
  const auto as_dict = [](const VocabEdit::TokenIds& tokens) -> py::dict { return py::cast(tokens); };
  py::class_<VocabEdit>(module, "VocabEdit", "A planned change of vocabulary, which `apply` carries out.")
      .def_readonly("old_rows", &VocabEdit::old_rows, "The table's rows before the edit.")
      .def_property_readonly("new_rows", &VocabEdit::new_rows, "Its rows after the edit.")
      .def_property_readonly("new_ids", &VocabEdit::new_ids, "The ids to train.")
      .def_property_readonly("old_to_new", &VocabEdit::old_to_new,
                             "Each old id's new one, or -1 if its row is dropped or made anew.")
      .def_property_readonly(
          "added", [=](const VocabEdit& self) { return as_dict(self.added); }, "The new tokens, with their ids.")
      .def_property_readonly(
          "texts",
          [](const VocabEdit& self) {
            auto texts = added_texts(self);
            std::ranges::transform(texts, texts.begin(), printable);
            return texts;
          },
          "The text that each new token stands for. Control characters and parts of a character are escaped.")
      .def_property_readonly(
          "existing", [=](const VocabEdit& self) { return as_dict(self.existing); },
          "The tokens that were asked for but were there already, with their ids.")
      .def("__repr__", [=](const VocabEdit& self) {
        return repr_of("VocabEdit", py::dict("old_rows"_a = self.old_rows, "new_rows"_a = self.new_rows(),
                                             "added"_a = as_dict(self.added)));
      });
  module.def("add_tokens", &plan_tokens);
  module.def("resize", &plan_resize);
  module.def("extend", &plan_extend);
  module.def("extend_savings", &savings_of);
  module.def("token_stats", &stats_of);
  module.def("prune", &plan_prune);
  module.def("transplant", &plan_transplant);
  module.def("distill", &distill_rows);
  module.def("apply", [](const Arguments& given) {
    const auto edit = given.get<VocabEdit>("edit");
    return on_base(given, [&](const Checkpoint& base, const TableHints&) { return tokengraft::apply(edit, base); });
  });
  module.def("doctor", [](const Arguments& given) {
    const auto source = given.source("model");
    DoctorOptions options{.quick = given.flag("quick"), .hints = hints_of(given)};
    if (given.has("draft_for"))
      options.draft_for = released([target = given.second_source("draft_for")] { return target.base(false); });
    return from_json(released([&] { return dump_json(tokengraft::json_of(doctor(source.whole(), options))); }));
  });
}

}  // namespace tokengraft::python
