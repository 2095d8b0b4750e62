#pragma once

#include "tokengraft/core/error.h"
#include "tokengraft/io/prompt.h"

#include "command.h"
#include "id_list.h"

namespace tokengraft::cli {

/// The flags that limit what a reply may be, and those that search for the best ones.
class ReplyFlags {
 public:
  void declare(Flags& flags) {
    flags.add("--choices", &file_, "A file of the allowed replies: its lines, or its records' text");
    flags.add_list("--cycle", &cycle_, "Ranges of ids that a reply's tokens come from in turn, as in 100-199,200-299");
    flags.add("--beams", &beams_, "Search for so many likeliest replies, in place of drawing one");
    flags.add("--length-penalty", &length_penalty_,
              "A beam's score is its log-probability over its length to this power (default: 1)");
    flags.add("--early-stopping", &early_stopping_, "End the search as soon as that many replies have ended");
  }

  [[nodiscard]] bool searches() const { return beams_.has_value(); }
  [[nodiscard]] bool chooses() const { return file_.has_value(); }

  /// Nothing without --beams. Refuses flags that do not go together.
  [[nodiscard]] std::optional<BeamOptions> checked_beams(const SamplingOptions& sampling) const {
    if (file_ && cycle_) fail(ErrorKind::usage, "Give either --choices or --cycle.");
    if (!beams_ && (length_penalty_ || early_stopping_))
      fail(ErrorKind::usage, "--length-penalty and --early-stopping need --beams.");
    if (!beams_) return std::nullopt;
    const SamplingOptions usual;
    if ((sampling.temperature != usual.temperature && sampling.temperature != 0) || sampling.top_k != usual.top_k ||
        sampling.top_p != usual.top_p)
      fail(ErrorKind::usage, "--beams draws nothing. Drop --temp, --top-k and --top-p.");
    return BeamOptions{*beams_, length_penalty_.value_or(BeamOptions().length_penalty), early_stopping_};
  }

  [[nodiscard]] Constraint constraint(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                                      const Decoder& model, const std::vector<std::int64_t>& end_ids,
                                      std::span<Prompt> prompts) {
    if (cycle_) return cycle_through(parse_cycle(*cycle_), model.config().vocab_size, end_ids);
    if (!file_) return {};
    if (!tokenizer) fail(ErrorKind::not_found, "The model has no tokenizer, which --choices needs.");
    if (!choices_) choices_.emplace(checkpoint, *tokenizer, model.config().vocab_size, read_choices(*file_));
    return choices_->after(prompts);
  }

 private:
  std::optional<std::string> file_;
  std::optional<std::string> cycle_;
  std::optional<std::int64_t> beams_;
  std::optional<double> length_penalty_;
  bool early_stopping_ = false;
  std::optional<ReplyChoices> choices_;
};

}  // namespace tokengraft::cli
