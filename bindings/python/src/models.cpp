#include "tokengraft/core/generation.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/examples.h"

#include "arguments.h"

// _model.py gives these their signatures.

namespace tokengraft::python {
namespace {

using SharedModel = std::shared_ptr<LoadedModel>;

/// None for no adapter, and "attached" for that one.
AdapterChoice chosen(const Arguments& given) {
  if (!given.has("adapter")) return none;
  const auto choice = given.get<std::variant<std::string, BoundAdapter>>("adapter");
  if (const auto* bound = std::get_if<BoundAdapter>(&choice)) return bound->adapter;
  if (const auto& name = std::get<std::string>(choice); name != "attached")
    fail(ErrorKind::usage, "`adapter` takes an Adapter, None or 'attached', not ", in_quotes(name), ".");
  return {};
}

LoadedModel load(const Arguments& given) {
  const auto source = given.source("base");
  const auto options = given.load_options();
  const auto llopa = given.llopa();
  return released(
      [&] { return LoadedModel::of(open_model(source.base(), source.adapter_files(), options, llopa), options); });
}

BoundAdapter attach_to(const SharedModel& self, const Arguments& given) {
  auto& open = self->open;
  AdapterOptions options{.rows = given.list<std::int64_t>("rows"),
                         .all_rows = given.flag("all_rows"),
                         .lora = given.lora(),
                         .seed = given.get<std::uint64_t>("seed"),
                         .modules = given.names("train_modules")};
  auto recipe = given.engram();
  const auto llopa = given.llopa();
  const auto specials = given.maybe<std::int64_t>("specials");
  open.adapter = released([&] {
    if (recipe) {
      recipe->seed = options.seed;
      recipe->table_on_host = self->options.engrams_on_host;
      options.engrams = make_engrams(open.checkpoint, *open.model, *recipe);
    }
    if (specials) options.llopa = {.specials = draw_specials(open.checkpoint, *specials, {.seed = options.seed})};
    options.llopa = llopa.applied_to(options.llopa);
    return attach(open.model, options);
  });
  return {open.adapter, open.checkpoint, self};
}

/// Without the end id. The prompt decides whether it starts with a space.
std::string continuation_text(const Tokenizer& tokenizer, const Prompt& prompt, Generation made) {
  if (made.stop == StopReason::end_id) made.ids.pop_back();
  StreamDecoder decoder(tokenizer, {}, prompt.ids);
  std::string text;
  for (const auto id : made.ids) text += decoder.push(id);
  return text + decoder.finish();
}

/// A prompt is ids, or a record's JSON. A result is ids, or text.
using IdsOrText = std::variant<Ids, std::string>;

std::vector<IdsOrText> generate_from(const LoadedModel& self, const std::vector<IdsOrText>& given_prompts,
                                     const Arguments& given) {
  const GenerateOptions options{.steps = given.get<std::int64_t>("steps"),
                                .sampling = {given.get<double>("temperature"), given.get<std::int64_t>("top_k"),
                                             given.get<double>("top_p"), given.get<std::uint64_t>("seed")},
                                .end_ids = self.end_ids,
                                .adapter = chosen(given)};
  BatchOptions batching;
  given.take("batch_size", batching.batch_size);
  const bool as_text = given.flag("as_text");
  return released([&] {
    const auto& open = self.open;
    const auto& tokenizer = self.tokenizer;
    std::vector<Prompt> prompts;
    for (const auto& prompt : given_prompts) {
      const auto* ids = std::get_if<Ids>(&prompt);
      if ((ids == nullptr || as_text) && !tokenizer)
        fail(ErrorKind::not_found, "The model has no tokenizer, so it takes and gives only ids.");
      auto marked =
          ids != nullptr
              ? mark_prompt(open.checkpoint, tokenizer, *ids)
              : encode_record(open.checkpoint, *tokenizer, parse_document(std::get<std::string>(prompt), "The prompt"),
                              RecordUse::to_answer, open.model->schedule({options.adapter}) != nullptr);
      prompts.push_back({std::move(marked.ids), std::move(marked.parts)});
    }
    std::vector<IdsOrText> results;
    for (const auto& made : generate_all(*open.model, prompts, options, batching))
      results.push_back(as_text ? IdsOrText(continuation_text(*tokenizer, prompts[results.size()], made)) : made.ids);
    return results;
  });
}

py::dict facts_of(const LoadedModel& self) {
  const auto& model = *self.open.model;
  py::dict facts("name"_a = printable(self.open.checkpoint.name), "layers"_a = model.config().layer_count(),
                 "width"_a = model.config().hidden_size, "rows"_a = model.config().vocab_size,
                 "dtype"_a = model.dtype(), "device"_a = model.device().str());
  if (model.quantization() != Quantization::none) facts["weights"] = weights_name(model.quantization());
  return facts;
}

}  // namespace

LoadedModel LoadedModel::of(const OpenModel& open, const LoadOptions& options) {
  const auto tokenizer = find_tokenizer(open.checkpoint);
  return {open, options, tokenizer, boundary_ids(open.checkpoint, tokenizer).end_ids};
}

void bind_models(py::module_& module) {
  py::class_<LoadedModel, SharedModel>(module, "LoadedModel")
      .def(py::init(&load))
      .def_property_readonly("facts", &facts_of)
      .def_property_readonly("adapter",
                             [](const SharedModel& self) {
                               const auto& open = self->open;
                               return open.adapter ? std::optional(BoundAdapter{open.adapter, open.checkpoint, self})
                                                   : std::nullopt;
                             })
      .def("attach", &attach_to)
      .def("generate", &generate_from)
      .def("batch",
           [](const LoadedModel& self, const Arguments& given) {
             const auto data = given.data("examples");
             return released([&] {
               ExampleReader reader(data, self.open.checkpoint, self.open.model->config().vocab_size,
                                    {.for_training = true});
               return read_batch(reader);
             });
           })
      .def("forward", [](const LoadedModel& self, const Arguments& given) {
        const auto batch = given.get<Batch>("batch");
        const PassOptions options{chosen(given), given.flag("checkpoint_activations")};
        return released([&] { return Pass(self.open.model, batch, options); });
      });
}

}  // namespace tokengraft::python
