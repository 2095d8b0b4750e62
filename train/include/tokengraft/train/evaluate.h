#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tokengraft/core/decoder.h"
#include "tokengraft/train/examples.h"
#include "tokengraft/train/open_model.h"

namespace tokengraft {

struct Evaluation {
  double nats = 0;          ///< Minus the log-probability of all scored tokens.
  std::int64_t tokens = 0;  ///< Those scored.
  std::int64_t bytes = 0;
  double seconds = 0;
  bool has_unknown = false;  ///< Some scored text became the unknown token, which is far easier to predict.

  /// In nats a token, so it compares only models with one tokenizer.
  [[nodiscard]] double loss() const { return nats / static_cast<double>(tokens); }

  /// Nothing where the ids had no text, or do not stand for all of it.
  [[nodiscard]] std::optional<double> bits_per_byte() const;
};

struct EvaluateOptions {
  /// The tokens in a window. By default the model's context, up to 2048, and the whole of a longer chat or completion.
  std::optional<std::int64_t> seq_len;

  /// Called after each pass with the share of the data done. Its `bytes` are not yet in step with its `tokens`.
  std::function<void(double fraction, const Evaluation& so_far)> on_progress;

  AdapterChoice adapter;
  std::optional<double> beta;  ///< For preferences, as in TrainOptions.
};

/// Scores every scored token of the examples once. A longer document than `seq_len` is taken in windows that overlap by
/// half. Memory does not grow with the data. Throws if there is nothing to score.
Evaluation evaluate(const Decoder& model, ExampleReader& examples, const EvaluateOptions& options = {});

/// What a task makes of a model on held-out data.
struct TaskScores {
  Json values;          ///< By name, as `eval --json` prints them. Each task has a "loss".
  std::string summary;  ///< The same in words.
};

/// Scores the model at the task that `train` would pick for it and the data.
TaskScores evaluate(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options = {});

}  // namespace tokengraft
