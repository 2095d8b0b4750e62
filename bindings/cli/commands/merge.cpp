#include "tokengraft/train/merge.h"

#include <iomanip>

#include "tokengraft/core/error.h"

#include "model_flags.h"
#include "output_flags.h"
#include "run_flags.h"
#include "written_results.h"

namespace tokengraft::cli {
namespace {

class Merge final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.require("--adapter", &adapter_, "A folder that 'train' or PEFT wrote");
    output_.declare(flags, "The model folder to write, or one file if it ends in .gguf, .safetensors or .pt");
    flags.add("--dtype", &dtype_,
              "Store floating-point tensors as bf16, f16 or f32, or for GGUF as in convert (default: as they are, or "
              "wider if that would lose the fine-tune)");
    flags.add("--weights", &weights_,
              "Merge into matrices rounded to q8 or q4, or with none into the source's (default: as the adapter was "
              "trained)");
    flags.add("--foreign-specials", &specials_, kForeignSpecialsHelp);
    flags.add("--rows-only", &options_.rows_only, "Merge only the token rows, and leave a plain LoRA in OUT/lora");
    flags.add("--rows-as-lora", &options_.rows_as_lora,
              "Write no model, but the adapter with its token rows as plain LoRA");
  }

  Result run() override {
    if (dtype_) set_dtype(options_.dtype, options_.quantization, *dtype_);
    if (weights_) options_.weights = parse_weights(*weights_);
    options_.save = output_.save_options();
    const auto report =
        merge(model_.open(), AdapterFiles::open(adapter_, parse_foreign_specials(specials_)), output_.path, options_);
    const auto left = printable(report.adapter_folder.string());
    if (options_.rows_as_lora)
      return {json_of(report, output_.path),
              concat("Wrote ", left, ", a plain LoRA for ", printable(model_.source), ".\n")};
    return {json_of(report, output_.path),
            concat("Wrote ", printable(output_.path), ". Tensors changed: ", report.tensors_changed,
                   ".\nRounding moved a weight by at most ", std::setprecision(2), report.largest_rounding,
                   ", and in all by ", std::fixed, 100 * report.relative_rounding, "% of the adapter's change.\n",
                   left.empty() ? "" : concat("The adapter that goes with it is in ", left, ".\n"))};
  }

  ModelFlags model_;
  std::string adapter_;
  std::string specials_;
  OutputFlags output_;
  std::optional<std::string> dtype_;
  std::optional<std::string> weights_;
  MergeOptions options_;
};

const Registration<Merge> merge_command("merge", "Fold an adapter into a plain model folder or a GGUF file");

}  // namespace
}  // namespace tokengraft::cli
