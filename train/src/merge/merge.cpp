#include "tokengraft/train/merge.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/loaded_names.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/open_model.h"

#include "folder/adapter_record.h"
#include "merge/merged_gguf.h"
#include "merge/merger.h"
#include "merge/placed_copies.h"
#include "merge/rows_as_lora.h"
#include "merge/short_pass.h"
#include "merge/tied_head.h"
#include "merge/trained_base.h"
#include "peft/peft_config.h"

namespace tokengraft {
namespace {

constexpr double kNotableError = 0.05;
/// A quarter of f16's range: longer texts reach further than a short pass does.
constexpr double kRoomyActivation = 16376;

AdapterFiles lora_alone(const AdapterFiles& adapter, const std::filesystem::path& new_base) {
  AdapterFiles lora{.config = adapter.config, .tensors = adapter.tensors};
  std::erase_if(lora.tensors, [](const auto& item) { return item.first.find(".lora_") == std::string::npos; });
  for (const char* key : {"trainable_token_indices", "modules_to_save", "bias"}) lora.config.erase(key);
  if (std::ranges::none_of(lora.tensors, [](const auto& item) { return item.first.ends_with(".lora_embedding_A"); }))
    lora.config.erase("ensure_weight_tying");
  lora.config["base_model_name_or_path"] = printable(new_base.string());
  return lora;
}

/// An adapter that lies in its base's folder must not travel on, to be applied a second time.
void drop_adapter_files(Checkpoint& checkpoint, const AdapterFiles& adapter) {
  const auto inside = adapter.path.lexically_relative(checkpoint.path).string();
  std::erase_if(checkpoint.files, [&](const auto& file) {
    return file.first.starts_with(inside + '/') || file.first == kPeftConfigFile || file.first == kPeftWeightsFile ||
           file.first == kEngramFile || file.first == kAdapterRecordFile;
  });
}

std::uint64_t weight_bytes(const Checkpoint& model) {
  std::uint64_t bytes = 0;
  for (const auto& item : model.tensors) bytes += item.second.bytes().size();
  return bytes;
}

bool fits_f16(const Checkpoint& model) {
  constexpr double kRoomy = 32768;  // Half of f16's range.
  return !has_trait(model.config(), Trait::overflows_f16) && std::ranges::all_of(model.tensors, [](const auto& item) {
    if (item.second.dtype() != DType::BF16) return true;
    const auto [least, greatest] = value_range(item.second);
    return !(greatest > kRoomy || least < -kRoomy);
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

/// A merge in one choice of types.
struct Attempt {
  Merger merger;
  std::optional<ShortPass> pass;
  std::optional<double> output_error;

  [[nodiscard]] bool is_faithful() const { return output_error.value_or(0) <= kNotableError; }
};

/// An adapter and the base that it is to be folded into.
class Merging {
 public:
  /// `folder` is what the parts that are left will name as their base.
  Merging(const Checkpoint& base, const AdapterFiles& given, const MergeOptions& options, std::filesystem::path folder)
      : Merging(base, fit_with_own_part(dequantized(base, options.dtype.value_or(DType::BF16)), given), options,
                std::move(folder)) {}

  [[nodiscard]] const Checkpoint& fitted() const { return fitted_; }

  /// Where the parts lie that are not folded in. Empty if there are none.
  [[nodiscard]] std::string subfolder() const {
    return rest_.engram || rest_.llopa ? kOwnAdapterFolder : leaves_lora_ ? kLeftLoraFolder : "";
  }

  /// In the narrowest types that keep what trained, with all its files. `stays_wide` is false where f32 is only a step
  /// on the way to blocks.
  Attempt finished(bool stays_wide = true) {
    // What does not fit is refused here, before any pass.
    (void)merged_into(fitted_, false);
    probe_ = Probe::of(trained_.model, !is_headless(fitted_, names_, stored_), stored_.table.ids);
    if (probe_) {
      auto folded = stored_;
      if (leaves_lora_) folded.factors.clear();
      probe_->with_layers = !folded.factors.empty() || !folded.copies.empty();
      auto tuned = trained_.model;
      for (const auto& [name, values] : placed_copies(tuned, names_, stored_)) tuned.tensors[name] = values;
      wanted_ = ShortPass::of(tuned, *probe_, folded, trained_.head);
    }
    auto chosen = options_.dtype ? in_dtype(*options_.dtype, stays_wide) : in_lasting_dtype();
    if (!chosen.is_faithful() && options_.dtype.value_or(DType::F32) == DType::F32) {
      fail(ErrorKind::mismatch, "Even in f32, the merged model's outputs would be ",
           std::llround(100 * chosen.output_error.value_or(0)),
           "% off those of the base with the adapter. Run the two as they are, with `adapter`.");
    }
    add_files(chosen.merger.result);
    chosen.merger.result = with_stored_names(std::move(chosen.merger.result), as_stored_);
    tell_of(chosen);
    return chosen;
  }

  /// Once the result has been read.
  [[nodiscard]] MergeReport report(const Attempt& chosen) const {
    auto report = chosen.merger.meter.report();
    const auto& meter = chosen.merger.meter;
    report.tensors_changed +=
        std::ranges::count_if(trained_.rounded, [&](const auto& name) { return !meter.has(name); });
    report.dtype = chosen.merger.result.tensor(names_.table).dtype();
    report.stored_type = dtype_name(report.dtype);
    report.weights = record_.weights;
    report.output_error = chosen.output_error;
    return report;
  }

  /// The `output_error` of the result as it was read back.
  [[nodiscard]] std::optional<double> error_of(const Checkpoint& written) const {
    const auto pass = wanted_ ? unless_refused([&] { return ShortPass::of(written, *probe_); }) : std::nullopt;
    return pass ? std::optional(pass->distance_from(*wanted_)) : std::nullopt;
  }

 private:
  Merging(const Checkpoint& base, std::pair<Checkpoint, std::optional<AdapterFiles>> fit, const MergeOptions& options,
          std::filesystem::path folder)
      : source_(base),
        options_(options),
        folder_(std::move(folder)),
        as_stored_(std::move(fit.first)),
        fitted_(with_loaded_names(as_stored_)),
        adapter_(std::move(fit.second).value()),
        record_{options.weights.value_or(adapter_.record.weights),
                adapter_.record.exact_head && adapter_.record.weights != Quantization::none,
                adapter_.record.unseen_ids},
        names_(BaseTables::of(fitted_)),
        stored_(adapter_, names_),
        trained_(base, fitted_, names_, stored_, record_),
        leaves_lora_(options.rows_only && !stored_.factors.empty()) {
    if (options.rows_only && stored_.table.ids.empty() && stored_.head.ids.empty())
      fail(ErrorKind::usage, "The adapter has no token rows. Drop `rows_only` to merge it.");
    if (leaves_lora_) rest_ = lora_alone(adapter_, folder_);
    Merger{fitted_, names_, stored_, fitted_}.split_off(adapter_, rest_);
  }

  /// A tied head's rounding to 8 bits is about as fine as a 16-bit type, so it is worth a second table only if `exact`.
  Merger merged_into(const Checkpoint& start, bool exact) {
    Merger merger{trained_.model, names_, stored_, trained_.put_into(start),
                  exact || !stored_.tied ? trained_.head : std::nullopt};
    merger.merge_rows();
    if (!leaves_lora_) merger.merge_lora();
    merger.split_off(adapter_, rest_);
    return merger;
  }

  Attempt attempt(const Checkpoint& start, bool exact) {
    Attempt made{merged_into(start, exact)};
    if (probe_) made.pass = ShortPass::of(made.merger.result, *probe_);
    if (made.pass && wanted_) {
      const auto error = made.pass->distance_from(*wanted_);
      if (std::isfinite(error)) made.output_error = error;
    }
    return made;
  }

  /// Whether a pass through all the layers stays far within f16's range. A tower is one that no pass goes through.
  [[nodiscard]] bool has_room_in_f16(const Attempt& made) const {
    if (!probe_ || !made.pass || names_.config.contains("vision_config") || names_.config.contains("audio_config"))
      return false;
    auto whole = *probe_;
    whole.with_layers = true;
    return (probe_->with_layers ? *made.pass : ShortPass::of(made.merger.result, whole)).largest_activation <=
           kRoomyActivation;
  }

  Attempt in_dtype(DType dtype, bool stays_wide) {
    const auto start = with_dtype(fitted_, dtype);
    if (dtype != DType::F32 || stays_wide) return attempt(start, dtype == DType::F32);
    auto made = attempt(start, false);
    return made.is_faithful() ? std::move(made) : attempt(start, true);
  }

  Attempt in_lasting_dtype() {
    const auto own = fitted_.tensor(names_.table).dtype();
    const bool is_wide = dtype_bits(own) > 16;
    auto as_stored = attempt(fitted_, is_wide);
    const double lost = is_wide ? 0 : as_stored.merger.meter.measure();
    if (lost <= kNotableRounding && as_stored.is_faithful()) return as_stored;
    const auto cause =
        lost > kNotableRounding
            ? concat("rounding would be ", std::llround(100 * lost), "% the size of what the adapter changed")
            : concat("the outputs would be ", std::llround(100 * as_stored.output_error.value_or(0)), "% off");
    const auto tell = [&](const std::string& outcome) {
      notify(concat("In ", dtype_name(own), ", ", cause, ", so the result is in ", outcome,
                    ". Load it in that type to keep the fine-tune."));
    };
    if (own == DType::BF16 && has_room_in_f16(as_stored) && fits_f16(fitted_)) {
      auto half = attempt(widened(fitted_, DType::F16), false);
      if (half.merger.meter.measure() <= kNotableRounding && half.is_faithful()) {
        tell("F16. That takes no more room, but has a narrower range to compute in");
        return half;
      }
    }
    auto full = attempt(widened(fitted_, DType::F32), true);
    tell(concat("F32. That takes ", weight_bytes(full.merger.result) >> 20, " MiB in place of ",
                weight_bytes(fitted_) >> 20));
    return full;
  }

  void add_files(Checkpoint& result) {
    drop_adapter_files(result, adapter_);
    record_new_ids(result, still_untrained(fitted_, names_, stored_, record_));
    free_brought_tokenizer(result, source_);
    if (const auto spec = chat_template_sources(result).empty() ? std::nullopt : load_tokenizer_spec(result))
      stop_at_turn_end(result, *spec);
    if (rest_.engram || rest_.llopa) rest_.tokenizer_files = adapter_.tokenizer_files;
    rest_.backbone = printable(folder_.string());
    for (const auto& [name, content] : rest_.contents()) result.files[concat(subfolder(), '/', name)] = content;
    require_sound(result, fitted_);
    record_step(
        result, fitted_,
        concat("Merged ", leaves_lora_ ? "the token rows of " : "", adapter_.description(),
               trained_.rounded.empty() ? "" : concat(" into weights rounded to ", weights_name(record_.weights)),
               "."));
  }

  void tell_of(const Attempt& chosen) const {
    if (!trained_.rounded.empty() && !options_.weights) {
      notify(concat("The adapter trained on weights rounded to ", weights_name(record_.weights),
                    ", so it is added to those. `weights=none` adds it to the source's."));
    }
    if (chosen.merger.untied) {
      notify(
          stored_.tied && chosen.merger.rounded_head
              ? "The tied head trained in 8 bits and the input table unrounded, so the merged model stores them apart."
              : "The adapter makes the tied head differ from the input table, so the merged model stores them apart.");
    }
    if (!stored_.head.ids.empty() && std::ssize(stored_.head.ids) < names_.rows &&
        find_tables(fitted_).find(TableRole::bias) != nullptr)
      warn("The head keeps its bias. PEFT 0.18 leaves the bias out of a head with token rows, so its logits differ.");
    if (rest_.engram || rest_.llopa) {
      warn(concat(!rest_.llopa   ? "Engram's memory"
                  : rest_.engram ? "Engram's memory and LLoPA"
                                 : "LLoPA",
                  " cannot be folded into weights. tokengraft runs the merged model with ", folder_ / subfolder(),
                  ", and other programs run it without."));
    }
    if (!chosen.is_faithful()) {
      warn(concat("In this dtype, the outputs are ", std::llround(100 * chosen.output_error.value_or(0)),
                  "% off those of the base with the adapter. Merge without `dtype` to keep them."));
    }
    if (options_.dtype == DType::F16 && chosen.pass && chosen.pass->largest_activation > kRoomyActivation) {
      warn(concat("An activation reaches ", std::llround(chosen.pass->largest_activation),
                  " on a short text, and f16 ends at 65504. Compute in a wider type, or merge without `dtype`."));
    }
  }

  const Checkpoint& source_;
  const MergeOptions& options_;
  std::filesystem::path folder_;
  Checkpoint as_stored_;  ///< `fitted_`, under the names that its files have.
  Checkpoint fitted_;
  AdapterFiles adapter_;
  AdapterRecord record_;  ///< The adapter's, with the rounding that the options ask for.
  BaseTables names_;
  StoredWeights stored_;
  TrainedBase trained_;
  bool leaves_lora_;
  AdapterFiles rest_;
  std::optional<Probe> probe_;
  std::optional<ShortPass> wanted_;  ///< Of the base with the adapter.
};

}  // namespace

Checkpoint merged(const Checkpoint& base, const AdapterFiles& adapter, const MergeOptions& options) {
  if (options.rows_as_lora) fail(ErrorKind::usage, "`rows_as_lora` makes an adapter and no model, so call merge.");
  return Merging(base, adapter, options, {}).finished().merger.result;
}

MergeReport merge(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                  const MergeOptions& options) {
  if (options.rows_as_lora) return write_rows_as_lora(base, adapter, target, options);
  const auto before_blocks = options_before_blocks(base, target, options);
  Merging merging(base, adapter, before_blocks, target);
  const auto subfolder = merging.subfolder();
  const WriteOptions write{.force = options.save.force, .sync = options.save.sync};
  const bool is_file = flat_format(target).has_value();
  if (is_file && !subfolder.empty()) {
    fail(ErrorKind::unsupported, target, " is one file, which has no place for the adapter's ",
         subfolder == kLeftLoraFolder ? "LoRA that `rows_only` leaves" : "Engram or LLoPA part", ". Name a folder.");
  }
  is_file ? check_target(target, write, merging.fitted().sources())
          : check_target(target, merging.fitted(), options.save);
  const auto chosen = merging.finished(/*stays_wide=*/before_blocks.dtype == options.dtype);
  if (flat_format(target) == "gguf") {
    return write_merged_gguf(chosen.merger.result, target, options, [&](const Checkpoint& written) {
      auto report = merging.report(chosen);
      report.output_error = merging.error_of(written);
      return report;
    });
  }
  is_file ? convert(chosen.merger.result, target, {.write = write}) : save(chosen.merger.result, target, options.save);

  auto report = merging.report(chosen);
  if (!subfolder.empty()) report.adapter_folder = target / subfolder;
  warn_of_rounding(report);
  return report;
}

}  // namespace tokengraft
