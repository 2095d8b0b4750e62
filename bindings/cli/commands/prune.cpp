#include "tokengraft/surgery/prune.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Prune final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    edit_.corpus_data.declare(flags, "--corpus", "Keep the tokens that this uses", false);
    flags.add("--keep-ids", &id_file_, "Keep the ids that this file lists");
    flags.add("--size", &options_.size, "Keep exactly this many rows, the most used first");
    flags.add("--script", &options_.scripts,
              "Drop the characters of other Unicode scripts than this, such as Latin; repeats");
    edit_.declare_output(flags);
    edit_.declare_cost(flags);
  }

  Result run() override {
    auto base = edit_.open(model_);

    if (id_file_) {
      options_.keep_ids = read_id_list(*id_file_);
      base.other_sources.emplace_back(*id_file_);
    }
    return edit_.carry_out(base, [&](const InitOptions&, const Corpus& corpus) {
      if (!edit_.corpus_data.paths.empty()) options_.corpus = corpus;
      return prune(base, options_, edit_.tables.hints());
    });
  }

  ModelFlags model_;
  EditFlags edit_;
  PruneOptions options_;
  std::optional<std::string> id_file_;
};

const Registration<Prune> prune_command("prune", "Drop the tokens that a corpus or a list does not need");

}  // namespace
}  // namespace tokengraft::cli
