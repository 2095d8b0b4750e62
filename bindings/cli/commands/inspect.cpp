#include "tokengraft/io/inspect.h"

#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Inspect final : public Command {
  void declare(Flags& flags) override { model_.declare(flags, "PATH"); }

  Result run() override {
    model_.options.values = false;
    const auto checkpoint = model_.open();
    return json_output ? Result{.json = inspect(checkpoint)} : Result{.text = describe(checkpoint)};
  }

  ModelFlags model_;
};

const Registration<Inspect> inspect_command("inspect", "List a checkpoint's tensors, reading headers only");

}  // namespace
}  // namespace tokengraft::cli
