#include "peft/stored_weights.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/io/loaded_names.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/vocabulary.h"

#include "peft/copied_head.h"
#include "peft/expert_factors.h"
#include "peft/loaded_factors.h"
#include "peft/peft_config.h"

namespace tokengraft {
namespace {

enum class Part : std::uint8_t { a, b, table_a, table_b, magnitude, bias, rows, base, copy, weight, unused };

/// What may follow a module's name. The first that matches counts.
constexpr auto kEndings = std::to_array<std::pair<std::string_view, Part>>({
    {".lora_A.weight", Part::a},
    {".lora_B.weight", Part::b},
    {".lora_embedding_A", Part::table_a},
    {".lora_embedding_B", Part::table_b},
    {".lora_magnitude_vector", Part::magnitude},
    {".lora_magnitude_vector.weight", Part::magnitude},
    {".lora_B.bias", Part::bias},
    {".token_adapter.trainable_tokens_delta", Part::rows},
    {".trainable_tokens_delta", Part::rows},
    {".token_adapter.trainable_tokens_original", Part::unused},
    {".trainable_tokens_original", Part::unused},
    {".token_adapter.base_layer.weight", Part::base},
    {".base_layer.weight", Part::base},
    {".original_module.weight", Part::base},
    {".modules_to_save.weight", Part::copy},
    {".weight", Part::weight},
});

/// All that a file holds for the table or for the head.
struct TableParts {
  std::optional<LazyTensor> base;  ///< Stored when the model was resized. It is loaded in place, so a tie holds.
  std::optional<LazyTensor> copy;  ///< From `modules_to_save`.
  std::optional<LazyTensor> rows;
  std::optional<std::vector<std::int64_t>> ids;

  [[nodiscard]] bool is_frozen(std::int64_t model_rows) const {
    return base && !copy && !rows && base->shape()[0] == model_rows;
  }

  [[nodiscard]] StoredRows resolve() const {
    if (rows && (!ids || std::ssize(*ids) != rows->shape()[0])) {
      fail(ErrorKind::mismatch, "The adapter holds ", rows->shape()[0], " token rows, but ", kPeftConfigFile, " lists ",
           ids ? ids->size() : 0, " ids for them.");
    }
    StoredRows some = rows ? StoredRows{*ids, *rows} : StoredRows{};
    const auto& whole = copy ? copy : base;
    if (!whole) return some;
    if (some.end() > whole->shape()[0]) {
      fail(ErrorKind::mismatch, "The adapter has a row for id ", some.end() - 1, ", but its own table has only ",
           whole->shape()[0], ".");
    }
    StoredRows all{std::vector<std::int64_t>(whole->shape()[0]),
                   rows ? replace_rows(whole->to(rows->dtype()), *ids, *rows) : *whole};
    std::iota(all.ids.begin(), all.ids.end(), 0);
    return all;
  }
};

[[noreturn]] void fail_tensor(const std::string& name) {
  fail(ErrorKind::unsupported, "The adapter's tensor ", in_quotes(name),
       " is not supported: only LoRA on linear layers, experts and tables, token rows, trained biases and "
       "modules_to_save are.");
}

void require_width(const LazyTensor& rows, std::int64_t width) {
  if (rows.shape()[1] == width) return;
  fail(ErrorKind::mismatch, "The adapter's rows have width ", rows.shape()[1], ", but the model's have ", width,
       ". Use the model that it was trained on.");
}

bool is_encoder_decoder(const BaseTables& base) {
  return base.config.contains("is_encoder_decoder") && base.config["is_encoder_decoder"] == true;
}

bool is_side_table(const std::string& module, const BaseTables& base) {
  return is_encoder_decoder(base) && (module.ends_with(".embed_tokens") || module.ends_with(".word_embeddings"));
}

/// The name that the model has for a tensor which is no table, and which the adapter replaces whole. Else empty.
std::string copied_tensor(std::string_view name, const PeftConfig& config, const BaseTables& base) {
  const auto dot = std::min(name.size(), name.rfind('.'));
  const auto leaf = name.substr(dot);
  std::string module(name.substr(0, dot));
  for (const std::string_view wrapper :
       {".base_layer", ".token_adapter", ".modules_to_save.default", ".modules_to_save", ".original_module"}) {
    for (auto at = module.find(wrapper); at != std::string::npos; at = module.find(wrapper))
      module.erase(at, wrapper.size());
  }
  if (name.find(".lora_") != std::string::npos || leaf.starts_with(".trainable_tokens")) return "";
  if (leaf == ".bias" && base.is_head(module)) return concat(module, leaf);
  // Older releases of PEFT take every tensor with the word in its name.
  if (config.trains_biases() && name.find("bias") != std::string::npos) return concat(module, leaf);
  const bool is_table =
      base.is_table(module) || base.is_head(module) || base.is_per_layer(module) || is_side_table(module, base);
  return (is_table && leaf == ".weight") || !config.saves_copy_of(module) ? "" : concat(module, leaf);
}

bool same_rows(const StoredRows& a, const StoredRows& b) {
  return a.ids == b.ids && a.values.dtype() == b.values.dtype() && same_bytes(a.values.bytes(), b.values.bytes());
}

void store(TableParts& parts, Part part, const std::string& module, const LazyTensor& tensor,
           const PeftConfig& config) {
  if (part == Part::rows) {
    parts.rows = tensor;
    parts.ids = config.token_ids(module);
  } else if (part == Part::copy || (part == Part::weight && config.saves_copy_of(module))) {
    parts.copy = tensor;
  } else if (part != Part::unused) {
    parts.base = tensor;
  }
}

void store(TableParts& of_table, TableParts& of_head, const StoredEmbeddings& tables, const BaseTables& base) {
  require_width(tables.input, base.width);
  if (base.tied && tables.head && !same_bytes(tables.head->to(tables.input.dtype()).bytes(), tables.input.bytes()))
    fail(ErrorKind::mismatch,
         "The adapter's embeddings.pt has a head that differs from its table, but this model's is tied.");
  const auto parts = [&](const LazyTensor& whole) {
    return tables.ids ? TableParts{.rows = take_rows(whole, *tables.ids), .ids = tables.ids}
                      : TableParts{.base = whole};
  };
  of_table = parts(tables.input);
  if (tables.head && !base.tied) of_head = parts(*tables.head);
}

/// Whether an adapter holds what one of a tied model would: something for the table, and nothing else for the head.
bool looks_tied(const TableParts& of_table, const TableParts& of_head) {
  return (of_table.rows || of_table.base || of_table.copy) && !of_head.rows && !of_head.copy &&
         (!of_head.base || (of_table.base && same_bytes(of_table.base->bytes(), of_head.base->bytes())));
}

void store(StoredFactors& factors, Part part, const LazyTensor& tensor) {
  if (part == Part::table_a || part == Part::table_b) factors.on_table = true;
  if (part == Part::magnitude || part == Part::bias) {
    (part == Part::bias ? factors.bias : factors.magnitude) = tensor;
  } else {
    (part == Part::a || part == Part::table_a ? factors.a : factors.b) = tensor;
  }
}

bool may_share_lora(const std::string& module, const PeftConfig& config, const BaseTables& base) {
  return (base.tied || !base.file_with_copy.empty()) && config.keeps_tie() && base.is_head(module);
}

void require_vector(const std::optional<LazyTensor>& vector, bool wanted, const char* key, const std::string& module,
                    std::int64_t size) {
  if (vector.has_value() == wanted && (!vector || vector->shape() == Shape{size})) return;
  fail(ErrorKind::damaged, kPeftConfigFile, wanted ? " sets " : " does not set ", key, ", but the adapter has ",
       vector ? concat("a vector of ", vector->numel()) : "no vector", " for the ", size, " outputs of ",
       in_quotes(module), ".");
}

/// Takes out the LoRA that PEFT would not load, and returns its modules. A config that fits none has other names for
/// them, and is not followed.
std::vector<std::string> drop_untargeted(std::map<std::string, StoredFactors>& factors, const PeftConfig& config,
                                         const BaseTables& base) {
  std::vector<std::string> modules;
  for (const auto& [module, pair] : factors) {
    const bool is_implied = pair.a.shape().size() == 3 || may_share_lora(module, config, base);
    const auto is_target = [&](const std::string& name) { return config.targets_module(name); };
    if (!is_implied && !is_target(module) && std::ranges::none_of(loaded_names_of(module, base.config), is_target))
      modules.push_back(module);
  }
  if (modules.size() == factors.size()) return {};
  for (const auto& module : modules) factors.erase(module);
  return modules;
}

/// Gives each its scale, and the form that StoredFactors has.
void settle(std::map<std::string, StoredFactors>& factors, const PeftConfig& config, const BaseTables& base) {
  for (const auto& [module, pair] : factors) {
    if (pair.a.shape().size() != 2 || pair.b.shape().size() != 2)
      fail(ErrorKind::damaged, "The adapter has only one of lora_A and lora_B for ", in_quotes(module), ".");
  }
  unpack_expert_factors(factors, config, base);
  for (auto& [module, pair] : factors) {
    const auto lora = config.lora_of(module);
    // A head that shares the table's factors has their rank, but the scale of the rank that it is given.
    const auto rank = may_share_lora(module, config, base) ? pair.b.shape().back() : lora.rank;
    if (pair.a.shape().end()[-2] != rank || pair.b.shape().back() != rank) {
      fail(ErrorKind::mismatch, kPeftConfigFile, " gives rank ", lora.rank, ", but the factors of ", in_quotes(module),
           " have shapes ", shape_text(pair.a.shape()), " and ", shape_text(pair.b.shape()), ".");
    }
    pair.scale = lora.scale();
    require_vector(pair.magnitude, lora.dora, "use_dora", module, pair.b.shape().end()[-2]);
    require_vector(pair.bias, lora.bias, "lora_bias", module, pair.b.shape().end()[-2]);
    // PEFT takes a parameter for [out, in], whatever its module does with it.
    const bool is_turned = base.is_table(module) || (base.layers_transposed && !base.is_head(module));
    if (is_turned && config.targets_parameter(module + ".weight")) {
      if (base.is_table(module)) fail_tensor(module + ".lora_A.weight");
      pair.b = LazyTensor(std::exchange(pair.a, LazyTensor(pair.b.load().t())).load().t());
    }
  }
}

bool is_transpose(const LazyTensor& one, const LazyTensor& other) {
  return one.dtype() == other.dtype() && one.map().equal(other.map().t());
}

}  // namespace

bool BaseTables::is_table(const std::string& module) const { return is_weight_of(table, module, config); }

bool BaseTables::is_head(const std::string& module) const {
  return head_is_stored ? is_weight_of(head, module, config) : is_head_name(module);
}

bool BaseTables::is_per_layer(const std::string& module) const {
  return !per_layer.empty() && is_weight_of(per_layer, module, config);
}

BaseTables BaseTables::of(const Checkpoint& base) {
  const auto tables = find_tables(base);
  const auto* head = tables.find(TableRole::head);
  const auto second = std::ranges::find_if(
      tables.all, [](const Table& table) { return table.name.ends_with(concat(kPerLayerTable, ".weight")); });
  const bool has_second = second != tables.all.end();
  const bool tied = head == nullptr || are_tied(base, tables.input(), *head);
  return {.table = tables.input().name,
          .head = head != nullptr ? head->name : "lm_head.weight",
          .tied = tied,
          .rows = tables.rows,
          .width = base.tensor(tables.input().name).shape().back(),
          .head_is_stored = head != nullptr,
          .config = base.config(),
          .per_layer = has_second ? second->name : "",
          .per_layer_width = has_second ? base.tensor(second->name).shape().back() : 0,
          .experts_transposed = has_trait(base.config(), Trait::transposes_experts),
          // PEFT knows a transposed layer by its class, Conv1D, whatever fan_in_fan_out says.
          .layers_transposed =
              has_trait({{"model_type", base.config().value("model_type", OrderedJson())}}, Trait::transposes_layers),
          .file_with_copy = !tied && head_is_copy(base, tables.input().name, head->name) ? base.path : ""};
}

BaseTables BaseTables::of(const Decoder& model) {
  const auto& config = model.config();
  return {.table = model.input_table().table().tensor,
          .head = config.names.head + ".weight",
          .tied = config.tied_head,
          .rows = config.vocab_size,
          .width = config.hidden_size,
          .config = {{"model_type", config.family}},
          .per_layer = model.per_layer_table() != nullptr ? model.per_layer_table()->table().tensor : "",
          .per_layer_width = config.layer_count() * config.layer_input_size,
          .experts_transposed = config.names.experts_transposed,
          .layers_transposed = config.names.transposed};
}

std::int64_t StoredRows::end() const { return ids.empty() ? 0 : std::ranges::max(ids) + 1; }

void StoredFactors::require_shape(const std::string& module, std::int64_t out, std::int64_t in,
                                  std::int64_t experts) const {
  if (const auto own = a.shape().size() == 3 ? a.shape()[0] : 0; own != experts) {
    fail(ErrorKind::mismatch, "The adapter's LoRA for ", in_quotes(module), " is for ", own,
         " experts, but the model has ", experts, " there. Use the model that it was trained on.");
  }
  if (b.shape().end()[-2] == out && a.shape().back() == in) return;
  fail(ErrorKind::mismatch, "The adapter's LoRA for ", in_quotes(module), " maps ", a.shape().back(), " numbers to ",
       b.shape().end()[-2], ", but the model's layer maps ", in, " to ", out,
       ". Use the model that it was trained on.");
}

StoredWeights::StoredWeights(const AdapterFiles& adapter, const BaseTables& base) {
  const PeftConfig config(adapter.config.is_null() ? OrderedJson{{"peft_type", "LORA"}} : adapter.config);
  TableParts of_table;
  TableParts of_per_layer;
  TableParts of_head;
  if (adapter.tables) store(of_table, of_head, *adapter.tables, base);
  for (const auto& [name, tensor] : adapter.tensors) {
    const std::string_view key = name;
    const auto rest = key.substr(key.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    if (const auto own = copied_tensor(rest, config, base); !own.empty() && is_plain_float(tensor.dtype())) {
      if (rest.find(".original_module.") == std::string_view::npos) copies[own] = tensor;
      continue;
    }
    const auto ending = std::ranges::find_if(kEndings, [&](const auto& known) { return rest.ends_with(known.first); });
    if (ending == kEndings.end() || !is_plain_float(tensor.dtype())) fail_tensor(name);
    const bool is_vector = ending->second == Part::magnitude || ending->second == Part::bias;
    if (tensor.shape().size() != (is_vector ? 1 : 2)) fail_tensor(name);
    const std::string module(rest.substr(0, rest.size() - ending->first.size()));
    if (base.is_head(module)) head_module = module;
    if (ending->first.starts_with(".lora_")) {
      store(factors[module], ending->second, tensor);
      continue;
    }
    const bool is_table = base.is_table(module);
    const bool is_per_layer = base.is_per_layer(module);
    if (!is_table && is_side_table(module, base) && ending->second == Part::weight) {
      sides[module] = tensor;
      continue;
    }
    if (!is_table && !is_per_layer && !base.is_head(module)) fail_tensor(name);
    require_width(tensor, is_per_layer ? base.per_layer_width : base.width);
    store(is_table ? of_table : is_per_layer ? of_per_layer : of_head, ending->second, module, tensor, config);
  }

  // An encoder and a decoder read a shared table through modules of their own, so PEFT's copy of it is never used.
  if (is_encoder_decoder(base) &&
      (('.' + base.table).ends_with(".shared.weight") || base.table == "prophetnet.word_embeddings.weight"))
    of_table.copy.reset();
  const bool follows = !base.file_with_copy.empty() && looks_tied(of_table, of_head) &&
                       !factors.contains(head_module) && !trained_untied(adapter, base.file_with_copy);
  if (base.tied || follows) {
    if (!of_table.base) of_table.base = of_head.base;
    of_head.base = of_table.base;
    if (!of_head.rows || !of_head.ids) std::tie(of_head.rows, of_head.ids) = std::tie(of_table.rows, of_table.ids);
    if (config.keeps_tie() && peft_can_tie(base.table) && !of_head.copy) of_head.copy = of_table.copy;
  }
  table = of_table.resolve();
  per_layer = of_per_layer.resolve();
  head = of_head.resolve();
  head_follows = follows && !head.ids.empty();
  tied = base.tied && same_rows(table, head) && sides.empty();
  for_language_model = config.is_for_language_model();
  if (config.lists_tokens() && !of_table.rows && !of_head.rows)
    fail(ErrorKind::damaged, kPeftConfigFile, " lists token ids, but the adapter holds no rows for them.");
  if (!adapter.config.is_null() && factors.empty() && table.ids.empty() && head.ids.empty() && copies.empty())
    fail(ErrorKind::damaged, "The adapter holds no tensors.");

  copies = with_loaded_names(std::move(copies), base.config);
  if (factors.empty()) return;
  lora = config.lora();
  settle(factors, config, base);
  untargeted = drop_untargeted(factors, config, base);
  factors = loaded_factors(factors, base.config);
  const auto* on_table = table_lora(base);
  const auto* on_head = head_lora();
  if (on_table == nullptr && on_head == nullptr) return;
  table.frozen = of_table.is_frozen(base.rows);
  head.frozen = of_head.is_frozen(base.rows);
  head_shares_lora = base.tied && config.keeps_tie() && on_table != nullptr && on_head != nullptr &&
                     is_transpose(on_table->a, on_head->b) && is_transpose(on_table->b, on_head->a);
}

const StoredFactors* StoredWeights::table_lora(const BaseTables& base) const {
  const auto found = std::ranges::find_if(
      factors, [&](const auto& item) { return item.second.on_table && base.is_table(item.first); });
  return found == factors.end() ? nullptr : &found->second;
}

const StoredFactors* StoredWeights::head_lora() const {
  return factors.contains(head_module) ? &factors.at(head_module) : nullptr;
}

std::string stated_base(const AdapterFiles& adapter) {
  const auto stated =
      adapter.config.is_object() ? adapter.config.value("base_model_name_or_path", OrderedJson()) : OrderedJson();
  return stated.is_string() ? stated.get<std::string>() : adapter.backbone;
}

const std::string* own_name(const std::set<std::string>& modules, const std::string& module) {
  auto found = modules.find(module);
  if (found == modules.end())
    found = std::ranges::find_if(modules, [&](const auto& own) { return is_weight_of(own + ".weight", module); });
  return found == modules.end() ? nullptr : &*found;
}

void StoredWeights::require_rows_within(std::int64_t rows) const {
  if (const auto needed = std::max({table.end(), per_layer.end(), head.end()}); needed > rows) {
    fail(ErrorKind::mismatch, "The adapter needs a table of ", needed, " rows, but the model's has ", rows,
         ". Use the model that it was trained on, or put that model's tokenizer files in the adapter's folder.");
  }
}

}  // namespace tokengraft
