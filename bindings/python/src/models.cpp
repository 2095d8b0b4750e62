#include "tokengraft/core/generation.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/record_encoder.h"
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

/// A prompt is ids, or a record's JSON. A result is ids, or text.
using IdsOrText = std::variant<Ids, std::string>;

/// A call of `generate_all`, from the package's arguments. Its functions need no GIL.
class GenerateCall {
 public:
  GenerateCall(const LoadedModel& self, const Arguments& given)
      : options{.end_ids = self.end_ids, .adapter = chosen(given)},
        self_(self),
        steps_(given.maybe<std::int64_t>("steps")),
        choices_(given.choices()),
        cycle_(given.maybe<std::vector<std::pair<std::int64_t, std::int64_t>>>("cycle")),
        allowed_(given.maybe<py::function>("allowed")) {
    if (std::ranges::count(std::array{choices_.has_value(), cycle_.has_value(), allowed_.has_value()}, true) > 1)
      fail(ErrorKind::usage, "Give only one of `choices`, `cycle` and `allowed`.");
    given.take("batch_size", batching_.batch_size);
  }

  std::vector<Generation> run(const std::vector<IdsOrText>& prompts) {
    const auto& open = self_.open;
    const bool with_parts = open.model->schedule({options.adapter}) != nullptr;
    std::optional<RecordEncoder> records;
    for (const auto& prompt : prompts) {
      const auto* ids = std::get_if<Ids>(&prompt);
      if (ids == nullptr && !records) records.emplace(open.checkpoint, tokenizer());
      auto marked = ids == nullptr ? records->encode(parse_document(std::get<std::string>(prompt), "The prompt"),
                                                     RecordUse::to_answer, with_parts)
                    : with_parts   ? mark_prompt(open.checkpoint, self_.tokenizer, *ids)
                                   : MarkedIds{*ids};
      prompts_.push_back({std::move(marked.ids), std::move(marked.parts)});
    }
    options.constraint = constraint();
    options.steps = steps_.value_or(std::max(options.steps, options.constraint.least_steps + 1));
    return generate_all(*open.model, prompts_, options, batching_);
  }

  [[nodiscard]] const Tokenizer& tokenizer() const {
    if (!self_.tokenizer) fail(ErrorKind::not_found, "The model has no tokenizer, so it takes and gives only ids.");
    return *self_.tokenizer;
  }

  [[nodiscard]] std::string text_of(std::size_t prompt, const Ids& reply) const {
    return text_of_reply(tokenizer(), options, prompts_, prompt, reply);
  }

  GenerateOptions options;

 private:
  Constraint constraint() {
    const auto rows = self_.open.model->config().vocab_size;
    if (choices_) return ReplyChoices(self_.open.checkpoint, tokenizer(), rows, std::move(*choices_)).after(prompts_);
    if (cycle_) return cycle_through(*cycle_, rows, self_.end_ids);
    if (!allowed_) return {};
    return {[this](std::size_t prompt, std::span<const std::int64_t> reply) {
      const py::gil_scoped_acquire gil;
      return Arguments(py::dict("ids"_a = (*allowed_)(prompt, Ids(reply.begin(), reply.end())))).get<Ids>("ids");
    }};
  }

  const LoadedModel& self_;
  BatchOptions batching_;
  std::optional<std::int64_t> steps_;
  std::optional<Texts> choices_;
  std::optional<std::vector<std::pair<std::int64_t, std::int64_t>>> cycle_;
  std::optional<py::function> allowed_;
  std::vector<Prompt> prompts_;
};

std::vector<IdsOrText> generate_from(const LoadedModel& self, const std::vector<IdsOrText>& prompts,
                                     const Arguments& given) {
  GenerateCall call(self, given);
  call.options.sampling = {given.get<double>("temperature"), given.get<std::int64_t>("top_k"),
                           given.get<double>("top_p"), given.get<std::uint64_t>("seed")};
  const bool as_text = given.flag("as_text");
  if (as_text) static_cast<void>(call.tokenizer());  // Refuses a model without one before it runs.
  return released([&] {
    std::vector<IdsOrText> results;
    for (const auto& made : call.run(prompts))
      results.push_back(as_text ? IdsOrText(call.text_of(results.size(), made.ids)) : made.ids);
    return results;
  });
}

/// Ids, any text, and a score.
using FoundBeam = std::tuple<Ids, std::optional<std::string>, double>;

std::vector<std::vector<FoundBeam>> search_from(const LoadedModel& self, const std::vector<IdsOrText>& prompts,
                                                const Arguments& given) {
  GenerateCall call(self, given);
  call.options.beams = {given.get<std::int64_t>("beams"), given.get<double>("length_penalty"),
                        given.flag("early_stopping")};
  return released([&] {
    std::vector<std::vector<FoundBeam>> results;
    for (const auto& made : call.run(prompts)) {
      const auto number = results.size();
      auto& found = results.emplace_back();
      for (const auto& beam : made.beams)
        found.emplace_back(beam.ids, self.tokenizer ? std::optional(call.text_of(number, beam.ids)) : std::nullopt,
                           beam.score);
    }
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
      .def("search_beams", &search_from)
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
