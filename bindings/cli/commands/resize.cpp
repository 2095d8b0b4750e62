#include "tokengraft/surgery/resize.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Resize final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--rows", &options_.rows, "The new number of rows (default: enough for the tokenizer)");
    flags.add("--multiple-of", &options_.multiple_of, "Round it up to a multiple of this");
    edit_.declare(flags);
  }

  Result run() override {
    options_.init = edit_.init;
    const auto base = model_.open();
    const auto edit = resize(Vocabulary::of(base, edit_.tables.hints()), options_);
    return edit_.finish(edit, apply(edit, base));
  }

  ModelFlags model_;
  EditFlags edit_;
  ResizeOptions options_;
};

const Registration<Resize> resize_command("resize", "Change the number of rows in a model's tables");

}  // namespace
}  // namespace tokengraft::cli
