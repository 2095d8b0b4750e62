#include "tokengraft/train/merge.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/engram_adapter.h"

#include "folder/engram_file.h"
#include "peft/peft_config.h"
#include "peft/row_splice.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

constexpr const char* kLoraFolder = "lora";
constexpr const char* kRestFolder = "adapter";
constexpr double kNotableRounding = 0.1;

/// Given the f32 rows of a matrix from `begin`, returns them as the adapter has them.
using RowChange = std::function<at::Tensor(const at::Tensor& before, std::int64_t begin)>;

RowChange replaced_by(const LazyTensor& values) {
  return [values](const at::Tensor& before, std::int64_t begin) {
    return values.rows(begin, before.size(0)).load().to(at::kFloat);
  };
}

/// Makes changed tensors that measure their own rounding as they are written.
class RoundingMeter {
 public:
  LazyTensor changed(const std::string& name, const LazyTensor& before, DType dtype, RowChange change) {
    // Kept by row, as a row on the border of two blocks is computed twice.
    const auto sizes = by_row_[name] = at::zeros({before.shape()[0], 3});
    const auto read = [=, change = std::move(change)](std::int64_t begin, std::int64_t count) {
      auto old = before.rows(begin, count).load().to(at::kFloat);
      const auto exact = change(old, begin);
      auto rounded = exact.to(scalar_type_of(dtype));
      const auto row_sizes = sizes.narrow(0, begin, count);
      row_sizes.select(1, 0).copy_(at::linalg_vector_norm(old.sub_(exact), 2, 1));
      const auto error = old.copy_(rounded).sub_(exact).abs_();
      row_sizes.select(1, 1).copy_(at::linalg_vector_norm(error, 2, 1));
      if (!row_sizes.select(1, 2).copy_(error.amax(1)).isfinite().all().item<bool>()) {
        fail(ErrorKind::mismatch, "With the adapter, ", in_quotes(name), " holds NaN, or values too large for ",
             dtype_name(dtype), ". Check the adapter, or choose a --dtype with a wider range.");
      }
      return rounded;
    };
    return LazyTensor::from_rows(dtype, before.shape(), read);
  }

  [[nodiscard]] MergeReport report() const {
    if (by_row_.empty()) return {};
    std::vector<at::Tensor> parts;
    for (const auto& item : by_row_) parts.push_back(item.second);
    const auto sizes = at::cat(parts).to(at::kDouble);
    const auto change = sizes.select(1, 0).norm().item<double>();
    return {.tensors_changed = std::ssize(by_row_),
            .largest_rounding = sizes.select(1, 2).max().item<double>(),
            .relative_rounding = change == 0 ? 0 : sizes.select(1, 1).norm().item<double>() / change};
  }

 private:
  /// For each tensor and row: the norms of the change and of the rounding, and the largest rounding.
  std::map<std::string, at::Tensor> by_row_;
};

/// Changes are computed from `base`, so that a tensor is rounded once, and put into `result`.
struct Merger {
  const Checkpoint& base;
  const BaseTables& names;
  const StoredWeights& stored;
  Checkpoint result;
  RoundingMeter meter;

  /// A tied head need not be stored.
  [[nodiscard]] const std::string& source_of(const std::string& name) const {
    return names.tied && name == names.head ? names.table : name;
  }

  void set_head(LazyTensor head) {
    result.tensors[names.head] = std::move(head);
    auto config = result.config();
    if (!names.tied || config.value("tie_word_embeddings", OrderedJson()) == false) return;
    config["tie_word_embeddings"] = false;
    result.set_config(config);
    warn("The adapter makes the tied head differ from the input table, so the merged model stores them apart.");
  }

  LazyTensor with_rows(const std::string& name, const StoredRows& rows) {
    const auto& table = result.tensor(source_of(name));
    if (rows.ids.empty()) return table;
    const auto before = take_rows(base.tensor(source_of(name)), rows.ids);
    return replace_rows(table, rows.ids, meter.changed(name, before, table.dtype(), replaced_by(rows.values)));
  }

  void merge_rows() {
    const auto tables = find_tables(base);
    const auto table = with_rows(names.table, stored.table);
    const auto head = stored.tied ? table : with_rows(names.head, stored.head);
    for (const auto& other : tables.all) {
      if (other.name == names.table || are_tied(base, tables.input(), other)) result.tensors[other.name] = table;
    }
    if (!stored.tied) set_head(head);
    if (!stored.head.ids.empty() && tables.find(TableRole::bias) != nullptr)
      warn("The head keeps its bias. PEFT leaves the bias out of a head with token rows, so its logits differ.");
  }

  /// Folds in the Engram layers that are the model's own, as moth's are, and returns the others.
  std::optional<Safetensors> merge_engrams(const Safetensors& file) {
    const auto model = read_decoder_config(base.config());
    auto engrams = engrams_in(file);
    for (const auto& [layer, engram] : engrams) require_engram_fit(engram.config, layer, model);
    for (const auto layer : model.engrams.layers) {
      const auto own = engrams.extract(layer);
      if (!own) continue;
      for (const auto& [ours, part] : {std::pair("table", "table"), {"key", "w_k"}, {"value", "w_v"}}) {
        const auto name = concat(model.names.layers, '.', layer, ".engram.", part, ".weight");
        result.tensors[name] = meter.changed(name, base.tensor(name), result.tensor(name).dtype(),
                                             replaced_by(own.mapped().tensors.at(ours)));
      }
    }
    return engrams.empty() ? std::nullopt : std::optional(engram_file(engrams));
  }

  /// Puts into `rest` what has no place in the weights, once it is known to fit them.
  void split_off(const AdapterFiles& adapter, AdapterFiles& rest) {
    if (adapter.engram) rest.engram = merge_engrams(*adapter.engram);
    if (adapter.llopa) adapter.llopa->require_fit(read_decoder_config(base.config()));
    rest.llopa = adapter.llopa;
  }

  [[nodiscard]] std::string weight_of(const std::string& module) const {
    if (is_weight_of(names.head, module)) return names.head;
    for (const auto& name : {module + ".weight", module.substr(module.find('.') + 1) + ".weight"}) {
      const auto found = base.tensors.find(name);
      if (found == base.tensors.end() || found->second.shape().size() != 2) continue;
      if (is_plain_float(found->second.dtype())) return name;
      fail(ErrorKind::unsupported, in_quotes(name), " is quantised. Merge into the model in f32, f16 or bf16.");
    }
    fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
         ", which is not a linear layer of this model. Use the model that it was trained on.");
  }

  void merge_lora() {
    // PEFT knows a transposed layer by its class, Conv1D, whatever fan_in_fan_out says. These families have it.
    constexpr std::array kTransposed = {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer"};
    const auto family = base.config().value("model_type", OrderedJson());
    const bool layers_transposed = std::ranges::any_of(kTransposed, [&](const char* name) { return family == name; });
    for (const auto& [module, factors] : stored.factors) {
      const auto name = weight_of(module);
      const bool is_head = name == names.head;
      const bool transposed = layers_transposed && !is_head;
      const auto& weight = base.tensor(source_of(name));
      factors.require_shape(module, weight.shape()[transposed ? 1 : 0], weight.shape()[transposed ? 0 : 1]);
      std::optional<LazyTensor> under;  // LoRA on a head adds to the adapter's rows.
      if (is_head && !stored.head.ids.empty())
        under = replace_rows(weight.to(DType::F32), stored.head.ids, stored.head.values);
      const auto change = [=, pair = factors, scale = stored.lora.scale()](const at::Tensor& before,
                                                                           std::int64_t begin) {
        const auto count = before.size(0);
        const auto a = pair.a.map().to(at::kFloat);
        const auto b = pair.b.map().to(at::kFloat);
        return at::addmm(under ? under->rows(begin, count).load() : before,
                         (transposed ? a.t() : b).narrow(0, begin, count), transposed ? b.t() : a, 1, scale);
      };
      auto merged = meter.changed(name, weight, result.tensor(source_of(name)).dtype(), change);
      if (is_head) {
        set_head(std::move(merged));
      } else {
        result.tensors[name] = std::move(merged);
      }
    }
  }
};

AdapterFiles lora_alone(const AdapterFiles& adapter, const std::filesystem::path& new_base) {
  AdapterFiles lora{.config = adapter.config, .tensors = adapter.tensors};
  std::erase_if(lora.tensors, [](const auto& item) { return item.first.find(".lora_") == std::string::npos; });
  for (const char* key : {"trainable_token_indices", "modules_to_save", "ensure_weight_tying"}) lora.config.erase(key);
  lora.config["base_model_name_or_path"] = printable(std::filesystem::absolute(new_base).string());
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

void warn_of_untrained_rows(const Checkpoint& base, const StoredWeights& stored) {
  const std::set<std::int64_t> trained(stored.table.ids.begin(), stored.table.ids.end());
  auto ids = recorded_new_ids(base);
  std::erase_if(ids, [&](std::int64_t id) { return trained.contains(id); });
  if (ids.empty()) return;
  warn(concat("The adapter did not train ", ids.size(), " of the rows that edits added, from id ", ids.front(),
              ". The merged model no longer records them as new, so give their ids to --rows to train them."));
}

}  // namespace

Checkpoint merged(const Checkpoint& base, const AdapterFiles& adapter) {
  const auto fitted = fit_base(base, adapter);
  const auto names = BaseTables::of(fitted);
  const StoredWeights stored(adapter, names);
  Merger merger{fitted, names, stored, fitted};
  merger.merge_rows();
  merger.merge_lora();
  AdapterFiles rest;
  merger.split_off(adapter, rest);
  return std::move(merger.result);
}

MergeReport merge(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& folder,
                  const MergeOptions& options) {
  const auto fitted = fit_base(base, adapter);
  check_target(folder, fitted, options.save);
  const auto names = BaseTables::of(fitted);
  const StoredWeights stored(adapter, names);
  if (options.rows_only && stored.table.ids.empty() && stored.head.ids.empty())
    fail(ErrorKind::usage, "The adapter has no token rows. Drop --rows-only to merge it.");

  Merger merger{fitted, names, stored, options.dtype ? with_dtype(fitted, *options.dtype) : fitted};
  drop_adapter_files(merger.result, adapter);
  record_new_ids(merger.result, {});
  merger.merge_rows();
  const bool leaves_lora = options.rows_only && !stored.factors.empty();
  if (!leaves_lora && !stored.factors.empty()) merger.merge_lora();
  auto rest = leaves_lora ? lora_alone(adapter, folder) : AdapterFiles();
  merger.split_off(adapter, rest);
  const bool leaves_more = rest.engram || rest.llopa;
  if (leaves_more) rest.tokenizer_files = adapter.tokenizer_files;
  rest.backbone = printable(std::filesystem::absolute(folder).string());
  const auto* subfolder = leaves_more ? kRestFolder : kLoraFolder;
  // Settings that an earlier merge left in the base would be read as part of this adapter.
  if (leaves_more)
    std::erase_if(merger.result.files,
                  [&](const auto& file) { return file.first.starts_with(concat(subfolder, '/')); });
  for (const auto& [name, content] : rest.contents()) merger.result.files[concat(subfolder, '/', name)] = content;
  save(merger.result, folder, options.save);

  warn_of_untrained_rows(base, stored);
  auto report = merger.meter.report();
  if (leaves_lora || leaves_more) report.adapter_folder = folder / subfolder;
  if (leaves_more) {
    warn(concat(!rest.llopa   ? "Engram's memory"
                : rest.engram ? "Engram's memory and LLoPA"
                              : "LLoPA",
                " cannot be folded into weights. Run the merged model with --adapter ", report.adapter_folder, "."));
  }
  if (report.relative_rounding > kNotableRounding) {
    warn(concat("Rounding to the stored dtype is ", std::fixed, std::setprecision(0), 100 * report.relative_rounding,
                "% the size of what the adapter changed. Merge with --dtype f32 to keep all of it."));
  }
  return report;
}

}  // namespace tokengraft
