#pragma once

#include <memory>

#include "tokengraft/core/decoder.h"
#include "tokengraft/train/batch.h"

namespace tokengraft {

/// One run of a model over a batch. It remembers its adapter, so whatever is computed from it uses the right head.
/// Copies are cheap, and share the result.
class Pass {
 public:
  /// Runs the model, with gradients unless under a NoGradGuard. Throws if a label is no id of the model.
  Pass(std::shared_ptr<const Decoder> model, Batch batch, const PassOptions& options = {});

  /// The same batch through the model alone, with no gradient: one loaded model is its own teacher.
  [[nodiscard]] Pass without_adapter() const;

  /// The last hidden states, [T, d].
  [[nodiscard]] const at::Tensor& hidden() const { return hidden_; }

  /// Those of the tokens that have a label, [n, d].
  [[nodiscard]] at::Tensor labelled_hidden() const { return hidden_.index_select(0, places_); }

  /// [T, V], which is large. The losses of loss.h never hold it whole.
  [[nodiscard]] at::Tensor logits() const { return model_->logits(hidden_, options_).contiguous(); }

  /// The tokens that have a label: I64 [n], on the model's device.
  [[nodiscard]] const at::Tensor& labelled_places() const { return places_; }

  [[nodiscard]] const std::shared_ptr<const Decoder>& model() const { return model_; }
  [[nodiscard]] const Batch& batch() const { return batch_; }
  [[nodiscard]] const PassOptions& options() const { return options_; }

 private:
  std::shared_ptr<const Decoder> model_;
  Batch batch_;
  PassOptions options_;
  at::Tensor places_;
  at::Tensor hidden_;
};

}  // namespace tokengraft
