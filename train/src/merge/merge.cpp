#include "tokengraft/train/merge.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <ATen/ATen.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/open_model.h"

#include "folder/engram_file.h"
#include "merge/merger.h"
#include "peft/peft_config.h"

namespace tokengraft {
namespace {

constexpr double kNotableRounding = 0.1;

AdapterFiles lora_alone(const AdapterFiles& adapter, const std::filesystem::path& new_base) {
  AdapterFiles lora{.config = adapter.config, .tensors = adapter.tensors, .newer_tensors = adapter.newer_tensors};
  std::erase_if(lora.tensors, [](const auto& item) { return item.first.find(".lora_") == std::string::npos; });
  for (const char* key : {"trainable_token_indices", "modules_to_save", "ensure_weight_tying"}) lora.config.erase(key);
  lora.config["base_model_name_or_path"] = printable(new_base.string());
  return lora;
}

/// An adapter that lies in its base's folder must not travel on, to be applied a second time.
void drop_adapter_files(Checkpoint& checkpoint, const AdapterFiles& adapter) {
  const auto inside = adapter.path.lexically_relative(checkpoint.path).string();
  std::erase_if(checkpoint.files, [&](const auto& file) {
    return file.first.starts_with(inside + '/') || file.first == kPeftConfigFile || file.first == kPeftWeightsFile ||
           file.first == kEngramFile;
  });
}

/// The recorded ids whose input rows the adapter lacks, or has as they were.
std::vector<std::int64_t> still_untrained(const Checkpoint& base, const BaseTables& names,
                                          const StoredWeights& stored) {
  std::map<std::int64_t, std::int64_t> places;
  for (const auto id : stored.table.ids) places.emplace(id, std::ssize(places));
  auto ids = recorded_new_ids(base);
  std::erase_if(ids, [&](std::int64_t id) {
    const auto& table = base.tensor(names.table);
    return places.contains(id) && !same_bytes(stored.table.values.rows(places.at(id), 1).to(DType::F32).bytes(),
                                              table.rows(id, 1).to(DType::F32).bytes());
  });
  return ids;
}

std::uint64_t weight_bytes(const Checkpoint& model) {
  std::uint64_t bytes = 0;
  for (const auto& item : model.tensors) bytes += item.second.bytes().size();
  return bytes;
}

bool fits_f16(const Checkpoint& model) {
  static constexpr std::int64_t kBlock = 1 << 21;
  constexpr double kRoomy = 32768;  // Half of f16's range.
  return !has_trait(model.config(), Trait::overflows_f16) && std::ranges::all_of(model.tensors, [](const auto& item) {
    const auto flat = item.second.reshape({item.second.numel()});
    for (std::int64_t begin = 0; flat.dtype() == DType::BF16 && begin < flat.numel(); begin += kBlock) {
      if (flat.rows(begin, std::min(kBlock, flat.numel() - begin)).load().abs().max().template item<double>() > kRoomy)
        return false;
    }
    return true;
  });
}

/// No tensor becomes narrower than it is.
Checkpoint widened(const Checkpoint& model, DType dtype) {
  auto wide = with_dtype(model, dtype);
  for (const auto& [name, tensor] : model.tensors) {
    if (dtype_bits(tensor.dtype()) > dtype_bits(dtype)) wide.tensors[name] = tensor;
  }
  return wide;
}

/// `base` in the narrowest type that keeps what the adapter changes. `rounding` measures that in a model's types.
Checkpoint in_lasting_dtype(const Checkpoint& base, DType own,
                            const std::function<double(const Checkpoint&)>& rounding) {
  const double lost = dtype_bits(own) > 16 ? 0 : rounding(base);
  if (lost <= kNotableRounding) return base;
  const bool f16_will_do =
      own == DType::BF16 && fits_f16(base) && rounding(widened(base, DType::F16)) <= kNotableRounding;
  auto wide = widened(base, f16_will_do ? DType::F16 : DType::F32);
  notify(concat(
      "In ", dtype_name(own), ", rounding would be ", std::llround(100 * lost),
      "% the size of what the adapter changed, so the result is in ",
      f16_will_do ? "F16. That takes no more room, but has a narrower range to compute in"
                  : concat("F32. That takes ", weight_bytes(wide) >> 20, " MiB in place of ", weight_bytes(base) >> 20),
      ". Load it in that type to keep the fine-tune."));
  return wide;
}

void tell_of(const Merger& merger, const AdapterFiles& rest, const MergeReport& report) {
  if (merger.untied)
    notify("The adapter makes the tied head differ from the input table, so the merged model stores them apart.");
  if (!merger.stored.head.ids.empty() && find_tables(merger.base).find(TableRole::bias) != nullptr)
    warn("The head keeps its bias. PEFT leaves the bias out of a head with token rows, so its logits differ.");
  if (rest.engram || rest.llopa) {
    warn(concat(!rest.llopa   ? "Engram's memory"
                : rest.engram ? "Engram's memory and LLoPA"
                              : "LLoPA",
                " cannot be folded into weights. tokengraft runs the merged model with ", report.adapter_folder,
                ", and other programs run it without."));
  }
  if (report.relative_rounding > kNotableRounding) {
    warn(concat("Rounding to the stored dtype is ", std::llround(100 * report.relative_rounding),
                "% the size of what the adapter changed. Merge with `dtype=f32` to keep all of it."));
  }
}

}  // namespace

Checkpoint merged(const Checkpoint& base, const AdapterFiles& adapter) {
  const auto fitted = fit_base(dequantized(base), adapter);
  const auto names = BaseTables::of(fitted);
  const StoredWeights stored(adapter, names);
  Merger merger{fitted, names, stored, fitted};
  merger.merge_rows();
  merger.merge_lora();
  AdapterFiles rest;
  merger.split_off(adapter, rest);
  return std::move(merger.result);
}

MergeReport merge(const Checkpoint& base, const AdapterFiles& given, const std::filesystem::path& folder,
                  const MergeOptions& options) {
  const auto both = fit_with_own_part(dequantized(base, options.dtype.value_or(DType::BF16)), given);
  const auto& fitted = both.first;
  const auto& adapter = *both.second;
  check_target(folder, fitted, options.save);
  const auto names = BaseTables::of(fitted);
  const StoredWeights stored(adapter, names);
  if (options.rows_only && stored.table.ids.empty() && stored.head.ids.empty())
    fail(ErrorKind::usage, "The adapter has no token rows. Drop `rows_only` to merge it.");
  const bool leaves_lora = options.rows_only && !stored.factors.empty();
  auto rest = leaves_lora ? lora_alone(adapter, folder) : AdapterFiles();
  const auto merged_into = [&](const Checkpoint& start) {
    Merger merger{fitted, names, stored, start};
    merger.merge_rows();
    if (!leaves_lora) merger.merge_lora();
    merger.split_off(adapter, rest);
    return merger;
  };
  auto merger = merged_into(
      options.dtype ? with_dtype(fitted, *options.dtype)
                    : in_lasting_dtype(fitted, fitted.tensor(names.table).dtype(),
                                       [&](const Checkpoint& start) { return merged_into(start).meter.measure(); }));

  auto& result = merger.result;
  drop_adapter_files(result, adapter);
  record_new_ids(result, still_untrained(fitted, names, stored));
  if (const auto spec = chat_template_sources(result).empty() ? std::nullopt : load_tokenizer_spec(result))
    stop_at_turn_end(result, *spec);
  const bool leaves_more = rest.engram || rest.llopa;
  if (leaves_more) rest.tokenizer_files = adapter.tokenizer_files;
  rest.backbone = printable(folder.string());
  const auto* subfolder = leaves_more ? kOwnAdapterFolder : kLeftLoraFolder;
  for (const auto& [name, content] : rest.contents()) result.files[concat(subfolder, '/', name)] = content;
  require_sound(result, fitted);
  record_step(result, fitted, concat("Merged ", leaves_lora ? "the token rows of " : "", adapter.description(), "."));
  save(result, folder, options.save);

  auto report = merger.meter.report();
  report.dtype = result.tensor(names.table).dtype();
  if (leaves_lora || leaves_more) report.adapter_folder = folder / subfolder;
  tell_of(merger, rest, report);
  return report;
}

}  // namespace tokengraft
