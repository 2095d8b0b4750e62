#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

inline constexpr std::int64_t kNoLabel = -100;

/// Documents to score, packed end to end with no padding.
struct Batch {
  PackedTokens tokens;

  /// I64 [T], on the CPU: the id that should come after each token, or kNoLabel. Unlike transformers' labels, they
  /// are already shifted: `labels[i]` is scored on the hidden state of token i. With LLoPA, only the tokens of
  /// assistants' turns may have one.
  at::Tensor labels;

  /// In a Trainer, the numbers that its source was asked for, by which a loss term can find data of its own.
  std::vector<std::int64_t> items;

  /// If not 0, the documents are this many anchors, then their positives in order, and then any negatives. Of
  /// preferences, they are this many with the chosen answers, and then those with the rejected ones.
  std::int64_t pairs = 0;

  /// In a batch of pairs, a number for each document that only copies of its text share, whatever their prompts.
  std::vector<std::uint64_t> texts;

  /// In a batch of scored pairs, one for each pair.
  std::vector<double> scores;

  /// Every token but a document's first is to be predicted. Where the tokens have parts, only the assistant's are.
  static Batch of(PackedTokens tokens);

  /// From labels as transformers takes them: I64 [T], each token's own id or kNoLabel, not shifted.
  static Batch of(PackedTokens tokens, const at::Tensor& unshifted_labels);

  /// The tokens that have a label, in order.
  [[nodiscard]] std::vector<std::int64_t> labelled_places() const;
  [[nodiscard]] std::int64_t label_count() const { return std::ssize(labelled_places()); }
};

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

  /// [T, V], which is large. The losses below never hold it whole.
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

// Losses are in nats, and at least f32. Logits exist only where there is a label, for a few positions at a time.

enum class Reduction : std::uint8_t {
  mean,       ///< Over the labels; 0 if there are none.
  sum,        ///< To accumulate exactly over several batches, divide each one's by the `label_count` of them all.
  per_token,  ///< [T], with 0 where there is no label. Its backward pass runs the head a second time.
};

/// Of the labels.
at::Tensor cross_entropy(const Pass& pass, Reduction reduction = Reduction::mean);

struct KlOptions {
  double temperature = 1;  ///< Divides both sets of logits. The result is multiplied by its square.
  /// Left out of the teacher's softmax: tokens that were added, of which the unadapted model knows nothing.
  std::vector<std::int64_t> unknown_ids;
};

/// KL(teacher || student) of the next token, where `student` has a label. No gradient goes to the teacher. The two must
/// have as many labels, which are paired in order, and as many ids.
at::Tensor kl_divergence(const Pass& student, const Pass& teacher, Reduction reduction = Reduction::mean,
                         const KlOptions& options = {});

/// A Pass and its `cross_entropy` in one. Under a NoGradGuard there is no dropout, and no gradient is computed.
at::Tensor loss(const std::shared_ptr<const Decoder>& model, const Batch& batch, const PassOptions& options = {},
                Reduction reduction = Reduction::mean);

/// A Trainer's loss is the sum of its terms. Each is `weight` times its `sum` over all the batches of a step, in all
/// processes, divided by its own `count` over them. So the way in which a step is split changes nothing,
/// unless a term compares the items of a batch, as the contrastive one does.
struct LossTerm {
  std::string name;                                 ///< In a StepReport. No two are the same.
  std::function<at::Tensor(const Pass& pass)> sum;  ///< A scalar.
  double weight = 1;
  std::function<double(const Batch& batch)> count;  ///< By default, the batch's labels.
  /// In place of `sum`, for a term that runs the model in its own way.
  std::function<at::Tensor(const std::shared_ptr<const Decoder>& model, const Batch& batch, const PassOptions& pass)>
      sum_of_batch;
};

LossTerm cross_entropy_term(double weight = 1);

/// KL to the model without its adapter.
LossTerm kl_term(double weight = 1, const KlOptions& options = {});

}  // namespace tokengraft
