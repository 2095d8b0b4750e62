#include "tokengraft/core/error.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/examples.h"

#include "loaded_model.h"

namespace tokengraft::python {
namespace {

/// None for no adapter, and any text for the attached one.
using Choice = std::variant<std::monostate, std::string, BoundAdapter>;

AdapterChoice chosen(const Choice& choice) {
  if (const auto* bound = std::get_if<BoundAdapter>(&choice)) return bound->adapter;
  if (const auto* name = std::get_if<std::string>(&choice); name != nullptr && *name != "attached")
    fail(ErrorKind::usage, "`adapter` takes an Adapter, None or 'attached', not ", in_quotes(*name), ".");
  return std::holds_alternative<std::string>(choice) ? AdapterChoice() : AdapterChoice(none);
}

LlopaChoice llopa_choice(std::optional<std::int64_t> lower_k, const std::optional<std::string>& system_prefill) {
  return {lower_k, system_prefill ? std::optional(parse_system_prefill(*system_prefill)) : std::nullopt};
}

using Size = std::optional<std::int64_t>;
using Name = std::optional<std::string>;

LoadedModel load(const Source& base, const py::dict& given) {
  LoadOptions options{at::kFloat, parse_device(field<std::string>(given, "device")), field<bool>(given, "low_memory"),
                      field<bool>(given, "engram_on_host"), parse_ops(field<std::string>(given, "ops"))};
  options.set_dtype(field<Name>(given, "dtype").value_or(""));
  const auto weights = field<Name>(given, "weights");
  if (weights) options.weights = parse_weights(*weights);
  const auto adapter = field<std::optional<Path>>(given, "adapter");
  const auto foreign = parse_foreign_specials(field<Name>(given, "foreign_specials").value_or(""));
  const auto llopa = llopa_choice(field<Size>(given, "lower_k"), field<Name>(given, "system_prefill"));
  return released([&] {
    auto files = adapter ? std::optional(AdapterFiles::open(*adapter, foreign)) : std::nullopt;
    if (files && weights) files->record.weights = options.weights;
    const auto open = open_model(opened(base), files, options, llopa);
    const auto tokenizer = find_tokenizer(open.checkpoint);
    return LoadedModel{open, options, tokenizer, boundary_ids(open.checkpoint, tokenizer).end_ids};
  });
}

std::optional<Lora> lora_of(const py::dict& given) {
  Lora lora{.alpha = field<std::optional<double>>(given, "lora_alpha"),
            .dropout = field<double>(given, "lora_dropout"),
            .targets = field<std::vector<std::string>>(given, "lora_targets"),
            .rank_stabilized = field<bool>(given, "rslora")};
  const auto rank = field<Size>(given, "lora_rank");
  if (!rank && (lora.alpha || lora.dropout != 0 || !lora.targets.empty() || lora.rank_stabilized))
    fail(ErrorKind::usage, "The other LoRA options need `lora.rank`.");
  lora.rank = rank.value_or(0);
  return rank ? std::optional(lora) : std::nullopt;
}

BoundAdapter attach_to(const LoadedModel& self, const py::dict& given) {
  const auto& [base, model, loaded] = self.open;
  AdapterOptions options{.rows = field<Ids>(given, "rows"),
                         .all_rows = field<bool>(given, "all_rows"),
                         .lora = lora_of(given),
                         .seed = field<std::uint64_t>(given, "seed")};
  const EngramRecipe recipe{field<Ids>(given, "engram_layers"), field<std::optional<Ids>>(given, "engram_orders"),
                            field<Size>(given, "engram_heads"), field<Size>(given, "engram_rows"),
                            field<Size>(given, "engram_width"), options.seed,
                            self.options.engrams_on_host};
  if (recipe.layers.empty() && (recipe.orders || recipe.heads || recipe.rows || recipe.head_width))
    fail(ErrorKind::usage, "The sizes of an Engram memory need `engram.layers`.");
  const auto llopa = llopa_choice(field<Size>(given, "lower_k"), field<Name>(given, "system_prefill"));
  const auto specials = field<Size>(given, "specials");
  return released([&] {
    if (!recipe.layers.empty()) options.engrams = make_engrams(base, *model, recipe);
    if (specials) options.llopa = {.specials = draw_specials(base, *specials, {.seed = options.seed})};
    options.llopa = llopa.applied_to(options.llopa);
    return BoundAdapter{attach(model, options), base};
  });
}

/// A prompt is ids, or a record's JSON.
std::vector<Ids> generate_from(const LoadedModel& self,
                               const std::vector<std::variant<Ids, std::string>>& given_prompts,
                               const py::dict& given) {
  GenerateOptions options{.steps = field<std::int64_t>(given, "steps"),
                          .sampling = {field<double>(given, "temperature"), field<std::int64_t>(given, "top_k"),
                                       field<double>(given, "top_p"), field<std::uint64_t>(given, "seed")},
                          .adapter = chosen(field<Choice>(given, "adapter"))};
  options.end_ids = self.end_ids;
  const BatchOptions batching{field<std::int64_t>(given, "batch_size")};
  return released([&] {
    const auto& [base, model, loaded] = self.open;
    const auto& tokenizer = self.tokenizer;
    std::vector<Prompt> prompts;
    for (const auto& prompt : given_prompts) {
      const auto* ids = std::get_if<Ids>(&prompt);
      if (ids == nullptr && !tokenizer)
        fail(ErrorKind::not_found, "The model has no tokenizer, so its prompt must be ids.");
      auto marked = ids != nullptr
                        ? mark_prompt(base, tokenizer, *ids)
                        : encode_record(base, *tokenizer, parse_document(std::get<std::string>(prompt), "The prompt"),
                                        RecordUse::to_answer, model->schedule({options.adapter}) != nullptr);
      prompts.push_back({std::move(marked.ids), std::move(marked.parts)});
    }
    std::vector<Ids> continuations;
    for (auto& made : generate_all(*model, prompts, options, batching)) continuations.push_back(std::move(made.ids));
    return continuations;
  });
}

void bind_adapter(py::module_& module) {
  py::class_<BoundAdapter>(module, "Adapter", "What trains on a frozen model.")
      .def(
          "parameters", [](const BoundAdapter& self) { return self.adapter->parameters(); },
          "The very tensors that the model computes with, for an optimiser.")
      .def(
          "named_parameters",
          [](const BoundAdapter& self) {
            std::vector<std::pair<std::string, at::Tensor>> named;
            for (const auto& tensor : self.adapter->trained_tensors()) named.emplace_back(tensor.name, tensor.values);
            return named;
          },
          "The same, with their names. Those named engram.N.table have sparse gradients.")
      .def(
          "save",
          [](const BoundAdapter& self, const Path& folder, bool force) {
            run_released([&] { save(AdapterFiles::of(*self.adapter, self.base), folder, {.force = force}); });
          },
          "folder"_a, py::kw_only(), "force"_a = false,
          "Writes a folder that PEFT, or for Engram and LLoPA tokengraft, loads.")
      .def(
          "train", [](const BoundAdapter& self, bool mode) { self.adapter->train(mode); }, "mode"_a = true,
          "Turns dropout on.")
      .def(
          "eval", [](const BoundAdapter& self) { self.adapter->eval(); }, "Turns dropout off.")
      .def(
          "attach", [](const BoundAdapter& self) { self.adapter->attach(); },
          "Makes it the adapter of passes that name none.")
      .def(
          "detach", [](const BoundAdapter& self) { self.adapter->detach(); }, "Undoes that. A pass can still name it.");
}

}  // namespace

void bind_models(py::module_& module) {
  bind_adapter(module);
  // _model.py gives these their signatures.
  py::class_<LoadedModel>(module, "LoadedModel")
      .def(py::init(&load))
      .def_property_readonly("loaded_adapter",
                             [](const LoadedModel& self) {
                               const auto& [base, model, adapter] = self.open;
                               return adapter ? std::optional(BoundAdapter{adapter, base}) : std::nullopt;
                             })
      .def("attach", &attach_to)
      .def("generate", &generate_from)
      .def("batch",
           [](const LoadedModel& self, const py::object& examples) {
             auto data = DataFiles::of_records({});
             data.records = records_of(examples);
             return released([&] {
               ExampleReader reader(data, self.open.checkpoint, self.open.model->config().vocab_size,
                                    {.for_training = true});
               return read_batch(reader);
             });
           })
      .def("forward", [](const LoadedModel& self, const Batch& batch, const Choice& adapter, bool checkpoint) {
        return released([&] { return Pass(self.open.model, batch, {chosen(adapter), checkpoint}); });
      });
}

}  // namespace tokengraft::python
