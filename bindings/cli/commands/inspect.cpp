#include "tokengraft/io/inspect.h"

#include "tokengraft/io/sentence_pipeline.h"

#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Inspect final : public Command {
  void declare(Flags& flags) override { model_.declare(flags, "PATH"); }

  Result run() override {
    model_.options.values = false;
    auto checkpoint = model_.open();
    // A folder keeps those in files of their own, which may not have been fetched.
    if (checkpoint.gguf) checkpoint.tensors.merge(stage_weights(checkpoint));
    return json_output ? Result{.json = inspect(checkpoint)} : Result{.text = describe(checkpoint)};
  }

  ModelFlags model_;
};

const Registration<Inspect> inspect_command("inspect", "List a checkpoint's tensors, reading headers only");

}  // namespace
}  // namespace tokengraft::cli
