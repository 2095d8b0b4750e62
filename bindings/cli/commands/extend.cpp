#include "tokengraft/surgery/extend.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Extend final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    edit_.corpus_data.declare(flags, "--corpus", "What to learn tokens from");
    flags.add("--count", &options_.count, "How many tokens to add");
    flags.add("--script", &options_.scripts, "Learn only tokens in this Unicode script, such as Greek; repeats");
    flags.add("--multiple-of", &options_.multiple_of, "Pad the table to a multiple of this");
    edit_.declare_for_tokens(flags);
    edit_.declare_cost(flags);
  }

  Result run() override {
    const auto base = edit_.open(model_);
    return edit_.carry_out(base, [&](const InitOptions& init, const Corpus& corpus) {
      options_.init = init;
      return extend(Vocabulary::of(base, edit_.tables.hints()), corpus, options_);
    });
  }

  ModelFlags model_;
  EditFlags edit_;
  ExtendOptions options_;
};

const Registration<Extend> extend_command("extend", "Learn new tokens from a corpus and add them to a model");

}  // namespace
}  // namespace tokengraft::cli
