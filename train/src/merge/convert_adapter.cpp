#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/gguf_adapter.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/loaded_names.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/train/merge.h"

#include "merge/merger.h"
#include "merge/table_lora.h"
#include "merge/tied_head.h"
#include "peft/expert_factors.h"

namespace tokengraft {
namespace {

Checkpoint with_head_apart(Checkpoint model) {
  const auto names = BaseTables::of(model);
  if (!names.tied) return model;
  const auto head = names.head_is_stored ? names.head : tied_head_name(model);
  model.tensors[head] = model.tensor(names.table);
  untie_head(model, names.table, head);
  return model;
}

/// The layers go by the names of `model`. The rows are changes to the tables of `served`, which llama.cpp will load.
GgufLora lora_for(const Checkpoint& model, const StoredWeights& stored, const Checkpoint& served) {
  const auto names = BaseTables::of(model);
  const auto config = stored_config(model);
  const double alpha = stored.lora.scale() * static_cast<double>(stored.lora.rank);
  GgufLora lora{.alpha = !stored.factors.empty() && alpha > 0 ? alpha : 1};
  const Merger merger{model, names, stored, model};
  auto all = stored.factors;
  stack_expert_factors(all, config);
  for (const auto& [module, factors] : all) {
    if (names.is_table(module) || names.is_head(module)) continue;
    const auto name = factors.a.shape().size() == 3
                          ? config.names.stored_prefix + module.substr(config.names.prefix.size())
                          : merger.weight_of(module);
    lora.matrices[name] = {factors.a.to(DType::F32).load(), factors.b.to(DType::F32).load() * factors.scale};
  }

  const auto own = BaseTables::of(served);
  if (const auto change = table_change(served.tensor(own.table), stored.table, stored.table_lora(names)))
    lora.matrices[names.table] = *change;
  if (!names.per_layer.empty()) {
    if (const auto change = table_change(served.tensor(own.per_layer), stored.per_layer, nullptr))
      lora.matrices[names.per_layer] = *change;
  }
  if (config.has_head && !config.encoder)
    lora.head = table_change(served.tensor(own.tied ? own.table : own.head), stored.head, stored.head_lora());
  return lora;
}

bool chats_otherwise(const Checkpoint& base, const Checkpoint& fitted) {
  return chat_template_sources(base)["default"].text != chat_template_sources(fitted)["default"].text ||
         special_token_roles(base)["eos"] != special_token_roles(fitted)["eos"];
}

void check_targets(const std::filesystem::path& target, const GgufAdapterOptions& options,
                   const std::vector<std::filesystem::path>& sources) {
  if (options.dtype != DType::F32 && options.dtype != DType::F16 && options.dtype != DType::BF16)
    fail(ErrorKind::usage, "An adapter for llama.cpp is in f32, f16 or bf16, not ", dtype_name(options.dtype), ".");
  for (const auto& file : {target, options.new_base}) {
    if (file.empty()) continue;
    if (flat_format(file) != "gguf") fail(ErrorKind::usage, "The name ", file, " must end in .gguf.");
    check_target(file, options.write, sources);
  }
  const auto place = [](const auto& file) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(file));
  };
  if (!options.new_base.empty() && place(target) == place(options.new_base))
    fail(ErrorKind::usage, "The adapter and `new_base` need a file each, and both are ", target, ".");
}

}  // namespace

std::int64_t convert_adapter(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                             const GgufAdapterOptions& options) {
  auto sources = base.sources();
  sources.push_back(adapter.path);
  check_targets(target, options, sources);
  const auto plain = with_loaded_names(dequantized(base));
  const auto model = fit_base(plain, adapter);
  const auto names = BaseTables::of(model);
  const StoredWeights stored(adapter, names);
  require_lora_and_rows(model, adapter, names, stored, "An adapter for llama.cpp");

  const bool has_new_tokens = gained_tokens(plain, model);
  auto lora = lora_for(model, stored, has_new_tokens ? model : plain);
  if (lora.matrices.empty() && !lora.head) fail(ErrorKind::usage, "The adapter leaves this model as it is.");
  auto bytes = gguf_adapter_bytes(model, lora, options.dtype);
  const bool changes_tables = lora.head || lora.matrices.contains(names.table);
  const bool needs_head = changes_tables && needs_gguf_head(model);

  if (!options.new_base.empty()) {
    const auto edited = needs_head ? with_head_apart(model) : model;
    if (edited.gguf) {
      save(edited, options.new_base, {.force = options.write.force, .sync = options.write.sync});
    } else {
      convert(edited, options.new_base, {.write = options.write});
    }
    // From the file, so that the adapter also makes up for the rounding of new rows.
    lora = lora_for(model, stored, Checkpoint::open(options.new_base));
    bytes = gguf_adapter_bytes(model, lora, options.dtype);
  } else if (has_new_tokens || needs_head) {
    fail(ErrorKind::mismatch,
         has_new_tokens
             ? concat("The adapter has tokens that ", in_quotes(base.name), " lacks, and --lora cannot add rows.")
             : concat("The adapter changes the table or the head of ", in_quotes(base.name),
                      ". Those are tied, and llama.cpp applies an adapter to them only in a file that holds both."),
         " Add `new_base=EDITED.gguf` to write the base that it needs, and load that one in llama.cpp.");
  } else if (chats_otherwise(plain, model)) {
    warn("The adapter's chat template and end token have no place in its file. `new_base` writes a base with them.");
  }
  save_file(bytes, target, options.write, sources);
  if (!base.gguf && adapter.record.weights != Quantization::none) {
    notify(concat("The adapter trained on weights rounded to ", weights_name(adapter.record.weights),
                  ", so it fits a base in ", weights_name(adapter.record.weights), "_0 best."));
  }
  return std::ssize(lora.matrices) + (lora.head ? 1 : 0);
}

}  // namespace tokengraft
