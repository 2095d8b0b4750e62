#include "tokengraft/surgery/transplant.h"

#include "tokengraft/core/error.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Transplant final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.require("--donor", &edit_.donor, "The model whose tokenizer to take");
    flags.add("--multiple-of", &multiple_of_, "Pad the table to a multiple of this");
    flags.add("--draft", &draft_, "Let it draft for the donor: take its count of rows, its framing and its end ids");
    edit_.declare_for_tokens(flags);
  }

  Result run() override {
    if (edit_.donor.empty()) fail(ErrorKind::usage, "--donor must name a model.");
    const auto base = edit_.open(model_);
    return edit_.carry_out(base, [&](const InitOptions& init, const Corpus&) {
      return transplant(base, *init.donor, {init, multiple_of_, edit_.tables.hints(), draft_});
    });
  }

  ModelFlags model_;
  EditFlags edit_;
  std::int64_t multiple_of_ = 1;
  bool draft_ = false;
};

const Registration<Transplant> transplant_command("transplant", "Give a model the tokenizer of another");

}  // namespace
}  // namespace tokengraft::cli
