#pragma once

#include "tokengraft/train/train.h"

#include "command.h"

namespace tokengraft::cli {

/// What `train` and `adapt` share: --retain, --keep, --drills and --ngram-guide.
class RetentionFlags {
 public:
  void declare(Flags& flags, bool on_by_default) {
    flags.add("--retain", &share_,
              on_by_default
                  ? "The share of training that keeps what the model could do; 0 is none (default: 0.2)"
                  : "The share of training that keeps what the model could do (default: 0, or 0.2 with --keep)");
    flags.add("--keep", &keep_, "Text or chats to retain, in place of the model's own samples; repeats");
    flags.add("--drills", &drills_,
              on_by_default
                  ? "Repeat this share of each text, so that the model can still copy; 0 is none (default: 0.1)"
                  : "Repeat this share of each text, so that the model learns to copy (default: 0)");
    flags.add(on_by_default ? "--no-ngram-guide" : "--ngram-guide", &flipped_,
              on_by_default ? "Train on the labels alone"
                            : "Soften the labels with the data's own trigram counts, to learn a language sooner");
    on_by_default_ = on_by_default;
  }

  void apply(TrainOptions& options, const DataFiles& data) const {
    options.retain = share_;
    options.drills = drills_;
    if (!keep_.empty()) options.keep = data.beside(std::vector<std::filesystem::path>(keep_.begin(), keep_.end()));
    if (flipped_) options.ngram_guide = !on_by_default_;
  }

 private:
  std::optional<double> share_;
  std::optional<double> drills_;
  std::vector<std::string> keep_;
  bool flipped_ = false;
  bool on_by_default_ = false;
};

}  // namespace tokengraft::cli
