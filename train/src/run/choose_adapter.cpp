#include "run/choose_adapter.h"

#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/tri_info.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "run/new_rows.h"

namespace tokengraft {
namespace {

bool names_rows_or_lora(const TrainOptions& options) { return names_rows(options) || options.adapter.lora; }

bool names_engram(const TrainOptions& options) { return options.engram || !options.adapter.engrams.empty(); }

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
  return draw_specials(base, *options.specials, {.seed = options.adapter.seed});
}

std::optional<LlopaOptions> chosen_llopa(const Checkpoint& base, const std::filesystem::path& folder,
                                         const TrainOptions& options) {
  auto llopa = options.start_from && options.start_from->llopa ? options.start_from->llopa : options.adapter.llopa;
  if (options.specials) {
    if (!llopa) llopa.emplace();
    if (llopa->specials.empty()) llopa->specials = first_specials(base, folder, options);
    if (!llopa->specials.empty() && llopa->specials.front().size(0) != *options.specials) {
      fail(ErrorKind::mismatch, "`specials` asks for ", *options.specials, ", but the ", kSpecialsFile,
           " to start from holds ", llopa->specials.front().size(0), " a layer.");
    }
  }
  return options.llopa.applied_to(std::move(llopa));
}

}  // namespace

bool names_rows(const TrainOptions& options) {
  const auto& adapter = options.adapter;
  return options.new_rows || adapter.all_rows || !adapter.rows.empty() || adapter.head_rows;
}

bool names_something(const TrainOptions& options) {
  const auto& stored = options.start_from;
  const auto has_specials = [](const std::optional<LlopaOptions>& llopa) { return llopa && !llopa->specials.empty(); };
  const bool holds_weights = stored && (stored->has_rows_or_lora() || stored->engram || has_specials(stored->llopa));
  return holds_weights || names_rows_or_lora(options) || names_engram(options) || options.specials ||
         has_specials(options.adapter.llopa);
}

void require_distinct_parts(const TrainOptions& options) {
  const auto& stored = options.start_from;
  if (stored && stored->has_rows_or_lora() && names_rows_or_lora(options))
    fail(ErrorKind::usage, "`adapter` trains what that adapter holds. Drop `rows` and LoRA's options, or drop it.");
  if (stored && stored->engram && names_engram(options))
    fail(ErrorKind::usage, "`adapter` trains the Engram layers that it holds. Drop Engram's options, or drop it.");
}

std::shared_ptr<Adapter> choose_adapter(const std::shared_ptr<Decoder>& model, const Checkpoint& base,
                                        const std::filesystem::path& folder, const TrainOptions& options) {
  auto chosen = options.adapter;
  if (options.new_rows) add_new_rows(chosen, base);
  if (auto recipe = options.engram) {
    recipe->table_on_host = recipe->table_on_host || options.load.engrams_on_host;
    chosen.engrams.merge(make_engrams(base, *model, *recipe));
  }
  chosen.llopa = chosen_llopa(base, folder, options);
  auto stored = options.start_from.value_or(AdapterFiles());
  if (!stored.has_rows_or_lora()) {
    chosen.engrams.merge(load_engrams(stored.engram, stored.tokenizer_files, *model, base, options.load));
    return attach(model, std::move(chosen));
  }
  stored.llopa = chosen.llopa;
  if (!chosen.engrams.empty()) stored.engram = engram_file(store_engrams(chosen.engrams));
  return load_adapter(model, stored, base, options.load);
}

}  // namespace tokengraft
