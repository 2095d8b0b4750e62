#include "arguments.h"

#include <algorithm>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "tokengraft/core/utf8.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/stock_architecture.h"
#include "tokengraft/train/merge.h"

#include "id_list.h"

namespace tokengraft::python {

std::shared_ptr<LoadedModel> Source::live() const {
  const auto* loaded = std::get_if<std::shared_ptr<LoadedModel>>(&model);
  return loaded != nullptr ? *loaded : nullptr;
}

Checkpoint Source::base(bool with_weights) const {
  const auto* path = std::get_if<Path>(&model);
  auto checkpoint = path != nullptr ? Checkpoint::open(*path, {with_weights, blzt})
                    : live()        ? live()->open.checkpoint
                                    : *std::get<std::shared_ptr<Checkpoint>>(model);
  return stock_architecture ? with_stock_architecture(std::move(checkpoint)) : checkpoint;
}

std::optional<AdapterFiles> Source::adapter_files() const {
  std::optional<AdapterFiles> files;
  if (const auto* bound = adapter ? std::get_if<BoundAdapter>(&*adapter) : nullptr) {
    files = AdapterFiles::of(*bound->adapter, bound->base);
  } else if (adapter) {
    files = AdapterFiles::open(std::get<Path>(*adapter), foreign_specials);
  } else if (live() && live()->open.adapter) {
    files = AdapterFiles::of(*live()->open.adapter, live()->open.checkpoint);
  }
  if (files && weights) files->record.weights = *weights;
  return files;
}

Checkpoint Source::whole() const {
  const auto files = adapter_files();
  return files ? merged(base(), *files) : base();
}

py::object Arguments::plain(const char* name) const {
  const auto value = raw(name);
  return py::hasattr(value, "tolist") ? value.attr("tolist")() : py::getattr(value, "_bound", value);
}

void Arguments::refuse(const char* name) const {
  const auto shown = py::module_::import("reprlib").attr("repr")(raw(name)).cast<std::string>();
  throw py::type_error(concat("Cannot take ", shown, " as ", name, "."));
}

at::Tensor Arguments::tensor(const char* name) const {
  return has(name) ? py::module_::import("tokengraft._types").attr("tensor_of")(raw(name)).cast<at::Tensor>()
                   : at::Tensor();
}

Ids Arguments::ids(const char* name, const char* what) const {
  return py::isinstance<py::str>(raw(name)) ? cli::parse_ids(get<std::string>(name), what) : list<std::int64_t>(name);
}

std::optional<Texts> Arguments::choices() const {
  if (!has("choices")) return std::nullopt;
  auto given = get<std::variant<Texts, Path>>("choices");
  if (auto* texts = std::get_if<Texts>(&given)) return std::move(*texts);
  return released([&] { return read_choices(std::get<Path>(given)); });
}

Source Arguments::source(const char* name) const {
  Source source{get<decltype(Source::model)>(name), {maybe<Path>("vocab"), maybe<std::string>("blzt_variant")}};
  take("blzt_grouping", source.blzt.grouping);
  if (source.model.index() != 0 && (has("vocab") || has("blzt_variant") || has("blzt_grouping")))
    fail(ErrorKind::usage, "The model is open already. Give the options of a BLZT file to Checkpoint.open.");
  source.stock_architecture = flag("stock_architecture");
  take("adapter", source.adapter);
  source.foreign_specials = parse_foreign_specials(maybe<std::string>("foreign_specials").value_or(""));
  if (has("weights")) source.weights = parse_weights(get<std::string>("weights"));
  return source;
}

Columns Arguments::columns() const {
  Columns columns;
  if (!py::hasattr(raw("columns"), "items")) {
    for (const auto& text : list<std::string>("columns")) columns.merge(parse_columns(text));
    return columns;
  }
  // The parser checks our key. The data's own may hold any character.
  for (const auto& [ours, theirs] : get<Columns>("columns")) columns[parse_columns(ours + '=').begin()->first] = theirs;
  return columns;
}

DataFiles Arguments::data(const char* name) const {
  if (!has(name)) return {std::vector<Path>(), columns()};
  const auto [paths, examples] = py::module_::import("tokengraft._types")
                                     .attr("files_and_examples")(raw(name), name)
                                     .cast<std::pair<std::vector<Path>, py::object>>();
  DataFiles files(paths, columns());
  if (examples.is_none()) return files;
  auto records = std::make_shared<std::vector<OrderedJson>>();
  for (const auto example : examples) records->push_back(to_json(example));
  files.records = records;
  return files;
}

LoadOptions Arguments::load_options(const std::string& default_dtype) const {
  LoadOptions options{.low_memory = flag("low_memory") || flag("low_mem"), .engrams_on_host = flag("engram_on_host")};
  if (has("device")) {
    const bool is_torchs = py::isinstance(raw("device"), py::module_::import("torch").attr("device"));
    options.device = parse_device(is_torchs ? std::string(py::str(raw("device"))) : get<std::string>("device"));
  }
  if (has("ops")) options.ops = parse_ops(get<std::string>("ops"));
  if (has("weights")) options.weights = parse_weights(get<std::string>("weights"));
  options.set_dtype(maybe<std::string>("dtype").value_or(default_dtype));
  return options;
}

LlopaChoice Arguments::llopa() const {
  LlopaChoice choice{maybe<std::int64_t>("lower_k")};
  if (has("system_prefill")) choice.system_prefill = parse_system_prefill(get<std::string>("system_prefill"));
  return choice;
}

std::vector<std::string> Arguments::names(const char* name) const {
  std::string all;
  for (const auto& some : list<std::string>(name)) all += some + ',';
  return cli::parse_names(all);
}

std::optional<Lora> Arguments::lora() const {
  Lora lora{.alpha = maybe<double>("lora_alpha"), .rank_stabilized = flag("rslora"), .dora = flag("dora")};
  take("lora_rank", lora.rank);
  take("lora_dropout", lora.dropout);
  lora.targets = names("lora_targets");
  std::erase_if(lora.targets, [](const std::string& name) { return lower_case(name) == "all-linear"; });
  if (has("lora_rank")) return lora;
  if (lora.alpha || lora.dropout != 0 || !lora.targets.empty() || lora.rank_stabilized || lora.dora)
    fail(ErrorKind::usage, "The other LoRA options need `lora.rank`.");
  return std::nullopt;
}

std::optional<EngramRecipe> Arguments::engram() const {
  EngramRecipe recipe{ids("engram_layers", "a layer's index"), std::nullopt, maybe<std::int64_t>("engram_heads"),
                      maybe<std::int64_t>("engram_rows"), maybe<std::int64_t>("engram_width")};
  if (has("engram_orders")) recipe.orders = ids("engram_orders", "an n-gram's length");
  if (!recipe.layers.empty()) return recipe;
  if (recipe.orders || recipe.heads || recipe.rows || recipe.head_width)
    fail(ErrorKind::usage, "The sizes of an Engram memory need `engram.layers`.");
  return std::nullopt;
}

EmbedOptions Arguments::embed_options() const {
  EmbedOptions options;
  take("prompt", options.prompt);
  take("prompt_name", options.prompt_name);
  if (has("pooling")) options.pooling = parse_pooling(get<std::string>("pooling"));
  take("normalize", options.normalize);
  take("dims", options.dims);
  take("max_len", options.max_len);
  return options;
}

QuantizeOptions Arguments::quantize_options() const {
  QuantizeOptions options;
  if (has("precision")) options.precision = parse_vector_precision(get<std::string>("precision"));
  if (py::hasattr(raw("calibration"), "dtype")) {
    options.calibration_vectors = tensor("calibration");
  } else if (has("calibration")) {
    options.calibration = data("calibration");
    options.calibration->must_have_columns = false;
  }
  return options;
}

void Arguments::fill(TrainerOptions& options) const {
  take("steps", options.steps);
  take("epochs", options.epochs);
  take("minutes", options.minutes);
  take("batch_size", options.batch_size);
  take("grad_accum", options.grad_accum);
  // A Trainer has the library's names, and a command those of its flags.
  for (const auto* name : {"learning_rate", "lr"}) take(name, options.learning_rate);
  for (const auto* name : {"row_learning_rate", "rows_lr"}) take(name, options.row_learning_rate);
  for (const auto* name : {"engram_learning_rate", "engram_lr"}) take(name, options.engram_learning_rate);
  for (const auto* name : {"module_learning_rate", "modules_lr"}) take(name, options.module_learning_rate);
  for (const auto* name : {"max_gradient_norm", "clip"}) take(name, options.max_gradient_norm);
  take("head_learning_rate", options.head_learning_rate);
  take("warmup", options.warmup);
  take("decay", options.decay);
  take("weight_decay", options.weight_decay);
  take("checkpoint_activations", options.checkpoint_activations);
  take("seed", options.seed);
  if (!has("group")) return;
  if (!py::hasattr(raw("group"), "group_name")) refuse("group");
  options.group = c10d::resolve_process_group(py::str(raw("group").attr("group_name"))).get();
}

std::vector<double> Arguments::mix() const {
  return py::isinstance<py::str>(raw("mix")) ? cli::parse_shares(get<std::string>("mix")) : list<double>("mix");
}

}  // namespace tokengraft::python
