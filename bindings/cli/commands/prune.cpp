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
    edit_.declare_output(flags);
  }

  Result run() override {
    auto base = edit_.open(model_);
    if (!edit_.corpus.files.empty()) options_.corpus = edit_.corpus;
    if (id_file_) {
      options_.keep_ids = read_id_list(*id_file_);
      base.other_sources.emplace_back(*id_file_);
    }
    const auto edit = prune(base, options_, edit_.tables.hints());
    return edit_.finish(edit, apply(edit, base));
  }

  ModelFlags model_;
  EditFlags edit_;
  PruneOptions options_;
  std::optional<std::string> id_file_;
};

const Registration<Prune> prune_command("prune", "Drop the tokens that a corpus or a list does not need");

}  // namespace
}  // namespace tokengraft::cli
