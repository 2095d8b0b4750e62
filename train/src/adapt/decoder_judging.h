#pragma once

#include "adapt/adapt_task.h"

namespace tokengraft {

/// An AdaptTask that judges a decoder: by its bits per byte, and by what it writes. What it learns is left open.
class DecoderAdaptTask : public AdaptTask {
 public:
  using AdaptTask::AdaptTask;

  void require_scorable(const Path& text) const override;
  void judge(HeldOutScore& score, const Checkpoint& model, const Path& text, const LoadOptions& load,
             const std::optional<Lora>& lora) override;
  void judge_result(AdaptResult& result, const Checkpoint& model, const JudgedTexts& texts) override;
  [[nodiscard]] double tokens_to_compare() const override;

 protected:
  /// `options`, with the defaults of a decoder's short run.
  [[nodiscard]] TrainOptions short_decoder_run(TrainOptions options) const;
};

}  // namespace tokengraft
