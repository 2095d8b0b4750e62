#include "tokengraft/io/convert.h"

#include <utility>

#include "tokengraft/core/error.h"

#include "model_flags.h"
#include "output_flags.h"
#include "written_results.h"

namespace tokengraft::cli {
namespace {

class Convert final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags, "PATH");
    output_.declare(flags, "A model folder, or one flat file if it ends in .safetensors, .pt or .gguf");
    flags.add("--dtype", &dtype_,
              "Cast floating-point tensors to bf16, f16 or f32; for GGUF also q8_0, q6_k, q5_k_m, q4_k_m or q4_0; for "
              "a static model also int8");
    flags.add("--format", &options_.format, "Format of the weights: safetensors (the default), pt or gguf");
    flags.add("--base", &base_, "PATH is an adapter for this model or GGUF file: write it for llama.cpp's --lora");
    flags.add("--new-base", &new_base_,
              "With --base: also write the GGUF file that the adapter needs, with its tokens and a head of its own");
  }

  Result run() override {
    if (dtype_) set_dtype(options_, *dtype_);
    options_.write = output_.write_options();
    if (base_) return run_for_adapter();
    require_no_new_base(new_base_);
    const auto checkpoint = model_.open();
    return {convert_to_json(checkpoint, output_.path, options_),
            concat("Wrote ", checkpoint.tensors.size(), " tensors to ", printable(output_.path), '\n')};
  }

  Result run_for_adapter() {
    const auto adapter = AdapterFiles::open(std::exchange(model_.source, base_.value()));
    const auto json = convert_adapter_to_json(model_.open(), adapter, output_.path, options_, new_base_);
    return {json, concat("Wrote ", json["tensor_count"].dump(), " tensors to ", printable(output_.path), '\n',
                         new_base_.empty() ? "" : concat("Wrote its base to ", printable(new_base_), '\n'))};
  }

  ModelFlags model_;
  std::optional<std::string> base_;
  std::string new_base_;
  OutputFlags output_;
  std::optional<std::string> dtype_;
  ConvertOptions options_;
};

const Registration<Convert> convert_command("convert", "Write a checkpoint in another format or dtype");

}  // namespace
}  // namespace tokengraft::cli
