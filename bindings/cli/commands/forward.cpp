#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "command.h"
#include "id_list.h"
#include "model_flags.h"
#include "output_flags.h"
#include "run_flags.h"

namespace tokengraft::cli {
namespace {

class Forward final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.require("--ids", &ids_, "Comma-separated ids, used as given");
    flags.add("--hidden", &hidden_, "Also write the last hidden states");
    output_.declare(flags, "The .safetensors file to write");
    run_.declare(flags);
  }

  Result run() override {
    const auto ids = parse_ids(ids_);
    const auto [checkpoint, model, adapter] = run_.open(model_.open());
    auto sources = checkpoint.other_sources;
    sources.push_back(checkpoint.path);
    check_target(output_.path, output_.write_options(), sources);

    const at::NoGradGuard no_grad;
    const auto hidden = model->forward(PackedTokens::of(ids));
    Safetensors file;
    file.tensors["logits"] = LazyTensor(model->logits(hidden).to(at::kCPU, at::kFloat));
    if (hidden_) file.tensors["hidden"] = LazyTensor(hidden.to(at::kCPU, at::kFloat));
    save_safetensors(file, output_.path, output_.write_options());

    Result result{{{"path", printable(output_.path)}}};
    for (const auto& [name, tensor] : file.tensors) {
      result.json[name] = tensor.shape();
      result.text += concat("Wrote ", name, " ", shape_text(tensor.shape()), " to ", printable(output_.path), ".\n");
    }
    return result;
  }

 private:
  ModelFlags model_;
  std::string ids_;
  bool hidden_ = false;
  OutputFlags output_;
  RunFlags run_;
};

const Registration<Forward> registration("forward", "Write a model's logits and hidden states for some ids");

}  // namespace
}  // namespace tokengraft::cli
