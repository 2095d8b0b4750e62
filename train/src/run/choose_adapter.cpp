#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/tri_info.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "run/new_rows.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

bool names_rows_or_lora(const TrainOptions& options) {
  return (options.rows && !options.rows->empty()) || options.lora || !options.modules.empty();
}

void add_new_rows(AdapterOptions& adapter, const Checkpoint& base) {
  const auto ids = recorded_new_ids(base);
  if (ids.empty()) {
    fail(ErrorKind::usage, "`rows=new`: no edit has added tokens to ", in_quotes(base.name),
         " that are still untrained. Give the ids instead, or `rows=all`.");
  }
  append_missing(adapter.rows, ids);
}

std::vector<at::Tensor> first_specials(const Checkpoint& base, const std::filesystem::path& folder,
                                       const TrainOptions& options) {
  // With no settings beside it, the file is no earlier run's: it was put there to start from.
  if (auto found =
          folder.empty() || std::filesystem::exists(folder / kTriInfoFile) ? std::nullopt : read_specials(folder)) {
    warn(concat("The specials start from ", folder / kSpecialsFile, ", which the trained ones are to replace."));
    return std::move(*found);
  }
  return draw_specials(base, *options.llopa.specials, {.seed = options.trainer.seed});
}

std::optional<LlopaOptions> chosen_llopa(const Checkpoint& base, const std::filesystem::path& folder,
                                         const TrainOptions& options) {
  auto llopa = options.start_from ? options.start_from->llopa : std::nullopt;
  if (options.llopa.specials) {
    if (!llopa) llopa.emplace();
    if (llopa->specials.empty()) llopa->specials = first_specials(base, folder, options);
    if (!llopa->specials.empty() && llopa->specials.front().size(0) != *options.llopa.specials) {
      fail(ErrorKind::mismatch, "`specials` asks for ", *options.llopa.specials, ", but the ", kSpecialsFile,
           " to start from holds ", llopa->specials.front().size(0), " a layer.");
    }
  }
  return LlopaChoice{options.llopa.lower_k, options.llopa.system_prefill}.applied_to(std::move(llopa));
}

}  // namespace

bool names_something(const TrainOptions& options) {
  const auto& stored = options.start_from;
  const bool holds_weights =
      stored && (stored->has_rows_or_lora() || stored->engram || (stored->llopa && !stored->llopa->specials.empty()));
  return holds_weights || names_rows_or_lora(options) || options.engram || options.llopa.specials;
}

void require_distinct_parts(const TrainOptions& options) {
  const auto& stored = options.start_from;
  if (stored && stored->has_rows_or_lora() && names_rows_or_lora(options))
    fail(ErrorKind::usage,
         "`adapter` trains what that adapter holds. Drop `rows`, `modules` and LoRA's options, or drop it.");
  if (stored && stored->engram && options.engram)
    fail(ErrorKind::usage, "`adapter` trains the Engram layers that it holds. Drop Engram's options, or drop it.");
}

std::shared_ptr<Adapter> choose_adapter(const std::shared_ptr<Decoder>& model, const Checkpoint& base,
                                        const std::filesystem::path& folder, const TrainOptions& options) {
  const auto rows = options.rows.value_or(RowChoice());
  AdapterOptions chosen{.rows = rows.ids,
                        .all_rows = rows.all,
                        .lora = options.lora,
                        .seed = options.trainer.seed,
                        .modules = options.modules};
  if (rows.added) add_new_rows(chosen, base);
  if (auto recipe = options.engram) {
    recipe->seed = options.trainer.seed;
    recipe->table_on_host = recipe->table_on_host || options.load.engrams_on_host;
    chosen.engrams.merge(make_engrams(base, *model, *recipe));
  }
  chosen.llopa = chosen_llopa(base, folder, options);
  auto stored = options.start_from.value_or(AdapterFiles());
  if (!stored.has_rows_or_lora()) {
    chosen.engrams.merge(load_engrams(stored.engram, stored.tokenizer_files, *model, base, options.load));
    return std::make_shared<Adapter>(model, std::move(chosen));
  }
  stored.llopa = chosen.llopa;
  if (!chosen.engrams.empty()) stored.engram = engram_file(store_engrams(chosen.engrams));
  auto adapter = load_adapter(model, stored, base, options.load);
  adapter->detach();
  return adapter;
}

}  // namespace tokengraft
