#include "tokengraft/io/convert.h"

#include <regex>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "model_flags.h"
#include "output_flags.h"

namespace tokengraft::cli {
namespace {

class Convert final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags, "PATH");
    output_.declare(flags, "A model folder, or one flat file if it ends in .safetensors, .pt or .gguf");
    flags.add("--dtype", &dtype_, "Cast floating-point tensors to bf16, f16 or f32; for GGUF also q8_0 or q4_0");
    flags.add("--format", &options_.format, "Format of the weights: safetensors (the default), pt or gguf");
  }

  Result run() override {
    if (dtype_) read_dtype(lower_case(*dtype_));
    options_.write = output_.write_options();
    const auto checkpoint = model_.open();
    convert(checkpoint, output_.path, options_);
    return {{{"output", output_.path}, {"tensor_count", checkpoint.tensors.size()}},
            concat("Wrote ", checkpoint.tensors.size(), " tensors to ", printable(output_.path), '\n')};
  }

  void read_dtype(const std::string& name) {
    if (name == "q8_0" || name == "q4_0" || name == "q8" || name == "q4") {
      options_.quantization = parse_quantization(name);
    } else if (std::regex_match(name, std::regex("(bf|bfloat)16|(f|fp|float)(16|32)"))) {
      options_.dtype = parse_float_dtype(name);
    } else {
      fail(ErrorKind::usage, "--dtype cannot be ", in_quotes(*dtype_),
           ". Supported: bf16, f16 and f32; for GGUF also q8_0 and q4_0. For llama.cpp's other types, such as q4_k_m, "
           "write a GGUF file in bf16 or f16, and run llama-quantize on it.");
    }
  }

  ModelFlags model_;
  OutputFlags output_;
  std::optional<std::string> dtype_;
  ConvertOptions options_;
};

const Registration<Convert> convert_command("convert", "Write a checkpoint in another format or dtype");

}  // namespace
}  // namespace tokengraft::cli
