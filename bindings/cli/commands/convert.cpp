#include "tokengraft/io/convert.h"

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
              "Cast floating-point tensors to bf16, f16 or f32; for GGUF also q8_0, q6_k, q5_k_m, q4_k_m or q4_0");
    flags.add("--format", &options_.format, "Format of the weights: safetensors (the default), pt or gguf");
  }

  Result run() override {
    if (dtype_) set_dtype(options_.dtype, options_.quantization, *dtype_);
    options_.write = output_.write_options();
    const auto checkpoint = model_.open();
    return {convert_to_json(checkpoint, output_.path, options_),
            concat("Wrote ", checkpoint.tensors.size(), " tensors to ", printable(output_.path), '\n')};
  }

  ModelFlags model_;
  OutputFlags output_;
  std::optional<std::string> dtype_;
  ConvertOptions options_;
};

const Registration<Convert> convert_command("convert", "Write a checkpoint in another format or dtype");

}  // namespace
}  // namespace tokengraft::cli
