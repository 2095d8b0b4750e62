#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/decoder.h"
#include "tokengraft/train/embedder.h"
#include "tokengraft/train/examples.h"
#include "tokengraft/train/open_model.h"

namespace tokengraft {

struct Evaluation {
  double nats = 0;          ///< Minus the log-probability of all scored tokens.
  std::int64_t tokens = 0;  ///< Those scored.
  std::int64_t bytes = 0;
  double seconds = 0;
  bool has_unknown = false;  ///< Some scored text became the unknown token, which is far easier to predict.
  std::int64_t hits = 0;     ///< The scored tokens that were the model's likeliest.

  /// In nats a token, so it compares only models with one tokenizer.
  [[nodiscard]] double loss() const { return nats / static_cast<double>(tokens); }

  [[nodiscard]] double token_accuracy() const { return static_cast<double>(hits) / static_cast<double>(tokens); }

  /// Nothing where the ids had no text, or do not stand for all of it.
  [[nodiscard]] std::optional<double> bits_per_byte() const;
};

/// What a model writes in place of one reply of the data.
struct Answer {
  std::string prompt;     ///< All that precedes the reply, with the template's tokens.
  std::string reference;  ///< The reply. Neither it nor the answer has its end token.
  std::string answer;
  bool exact_match = false;  ///< It ended, and is the reference but for white space at either end.
  bool ended = false;        ///< With an end token.

  /// Each is set only where the reference calls tools. The arguments match only if the names do.
  std::optional<bool> tool_name_match;
  std::optional<bool> tool_arguments_match;

  std::vector<std::string> beams;    ///< Of a search, best first. The first is `answer`.
  std::optional<std::int64_t> rank;  ///< Of the first of those that matches exactly, from 1.
};

struct EvaluateOptions {
  /// The tokens in a window. By default the model's context, up to 2048, and the whole of a longer chat or completion.
  /// A pair's texts are cut to it.
  std::optional<std::int64_t> seq_len;

  /// Called after each pass with the share of the data done. Its `bytes` are not yet in step with its `tokens`,
  /// and those stay 0 where no loss is computed.
  std::function<void(double fraction, const Evaluation& so_far)> on_progress;

  AdapterChoice adapter;
  std::optional<double> beta;  ///< For preferences, as in TrainOptions.

  /// Scores the model's own answers to chats and completions, in place of its loss. All that follows is for this.
  bool generate = false;
  std::optional<std::int64_t> steps;        ///< An answer's most tokens. By default twice its reference's, at least 64.
  std::optional<std::int64_t> batch_size;   ///< The most answers that are written at once. By default 64.
  std::optional<std::int64_t> max_replies;  ///< Only the first so many are answered.
  std::function<void(const Answer&)> on_answer;  ///< In the order of the data.
  std::filesystem::path output;                  ///< If given, it gets the answers as JSON Lines.
  WriteOptions write;

  /// For pairs: how their texts get vectors, and how those are rounded. The task sets the role.
  EmbedOptions embed;
  QuantizeOptions quantize;

  std::optional<std::vector<std::string>> choices;  ///< Each answer is one of these: see ReplyChoices.
  std::optional<std::int64_t> beams;     ///< Searches for so many answers, and scores the reference's rank among them.
  std::optional<double> length_penalty;  ///< As in BeamOptions.
};

/// Scores every scored token of the examples once. A longer document than `seq_len` is taken in windows that overlap by
/// half. Memory does not grow with the data. Throws if there is nothing to score.
Evaluation evaluate(const Decoder& model, ExampleReader& examples, const EvaluateOptions& options = {});

/// What a task makes of a model on held-out data.
struct TaskScores {
  Json values;          ///< By name, as `eval --json` prints them.
  std::string summary;  ///< The same in words.
};

/// Scores the model at the task that `train` would pick for it and the data.
TaskScores evaluate(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options = {});

/// The same for a model that is yet to be loaded, as the task needs it: for pairs without its head, or as a static one.
TaskScores evaluate(const Checkpoint& base, const DataFiles& data, const EvaluateOptions& options = {},
                    const std::optional<AdapterFiles>& adapter = std::nullopt, const LoadOptions& load = {},
                    const LlopaChoice& llopa = {});

}  // namespace tokengraft
