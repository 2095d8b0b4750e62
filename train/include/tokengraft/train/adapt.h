#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/extend.h"
#include "tokengraft/train/merge.h"
#include "tokengraft/train/train.h"

namespace tokengraft {

/// As `extend.count`, leaves the number of new tokens to `adapt`.
inline constexpr std::int64_t kChosenCount = std::numeric_limits<std::int64_t>::min();

struct AdaptOptions {
  ExtendOptions extend = {.count = kChosenCount};
  /// Needs a budget in `trainer`. Its `minutes` are for the whole of `adapt`, over all resumes, and its seed is that of
  /// the new rows too. Each source of its `eval_data` is scored apart, and the first is the held-out text; without any,
  /// the end of the corpus is held out. LoRA of rank 0 trains the new rows alone. For what it leaves unset, `adapt` has
  /// defaults of its own: see docs/adapting.md.
  TrainOptions training = {.load = {.dtype = Precision::automatic()}, .trainer = {.decay = "linear"}};
  std::string sample;                                ///< The report's sentence. By default one that is held out.
  std::function<void(const std::string&)> on_stage;  ///< "Learning tokens" and so on, as each begins.
  std::optional<DType> stored_dtype;                 ///< Of the result, as MergeOptions::dtype.
  bool prune = false;  ///< Drops from the result the tokens that neither the corpus nor the kept text uses.
  /// A model whose tokenizer is transplanted, in place of learning tokens. The result then learns from the source, on
  /// the source's own samples and on the corpus, which may name no file. Of `extend`, only `init` and `multiple_of`
  /// apply. If this was opened with its weights, "auto" also tries "linear". See docs/teachers.md.
  std::optional<Checkpoint> tokenizer;
  bool draft = false;  ///< The result is to draft for that model, and learns from it in place of the source.
  GgufQuantization quantization = GgufQuantization::none;  ///< Of a GGUF file, as MergeOptions::quantization.
};

/// Of one model on the held-out text.
struct HeldOutScore {
  std::optional<double> bits_per_byte;  ///< Nothing if some of the text becomes the unknown token.
  double tokens_per_word = 0;
  std::int64_t tokens = 0;
  /// Of an embedding model, in place of bits: the mean over the lines of the cosine to the unedited model's vector.
  std::optional<double> cosine;
  /// Of translations: the share that lie nearest to their own source, among so many `sources`. Their `cosine` is to
  /// the sources' old vectors.
  std::optional<double> found;
  std::int64_t sources = 0;
  std::optional<double> source_cosine;  ///< Of the result: the mean cosine between the sources' old and new vectors.
};

/// One source of `eval_data`, with the scores of the source model and of the result.
struct EvalScores {
  std::filesystem::path file;  ///< As it was given. Empty for records in memory.
  HeldOutScore before;
  HeldOutScore after;
};

/// A prompt, and the model's greedy answer before and after.
struct Answers {
  std::string prompt;
  std::string before;
  std::string after;
};

/// What became of what the model could do.
struct SideEffects {
  std::optional<double> kept_before;  ///< Bits per byte on kept text that did not train.
  std::optional<double> kept_after;
  std::vector<Answers> answers;
  double writing_speedup =
      1;  ///< Characters a second in the new language, over the source's, both with weights in bf16.
  /// Bits per byte on held-out lines that the model has just read, and writes again. Only the repeat is scored.
  std::optional<double> copying_before;
  std::optional<double> copying_after;
};

/// The share of a model's greedy tokens that its draft guesses, in answers to prompts that the model wrote.
struct Acceptance {
  double before = 0;  ///< Transplanted, and not yet trained.
  double after = 0;
};

struct AdaptResult {
  std::int64_t old_rows = 0;
  std::int64_t new_rows = 0;
  VocabEdit::TokenIds added;
  std::int64_t held_out_bytes = 0;
  HeldOutScore before;
  HeldOutScore untrained;             ///< With the new tokens, before any training.
  std::optional<HeldOutScore> after;  ///< Of the folder that was written. Empty if the run was stopped.
  std::vector<EvalScores> others;     ///< For each source of `eval_data`, the first too. Empty if the run was stopped.
  TrainResult training;
  std::optional<SideEffects> effects;  ///< Empty if the run was stopped, and for an embedding model.
  std::vector<Finding> findings;
  MergeReport merging;
  std::filesystem::path run_folder;
  std::filesystem::path report_file;  ///< Empty if the run was stopped.
  bool transplanted = false;
  bool judged_on_samples = false;        ///< There was no text to hold out, so the teacher wrote some.
  std::optional<Acceptance> acceptance;  ///< Of a draft, unless the run was stopped.

  /// A transplant is expected to cost something, so there it asks whether training made things worse.
  [[nodiscard]] bool got_worse() const {
    if (acceptance) return acceptance->after < acceptance->before;
    if (before.found) return after && after->found < before.found;
    if (transplanted) return after && after->bits_per_byte > untrained.bits_per_byte;
    return after &&
           ((before.bits_per_byte && after->bits_per_byte > before.bits_per_byte) || after->cosine < untrained.cosine);
  }

  /// What whoever reads the scores should be told of their reach.
  [[nodiscard]] const char* caveat() const {
    if (judged_on_samples)
      return "The teacher wrote the held-out text, so it speaks only for text like its own. On other kinds of text the "
             "model may be worse.";
    return others.empty()
               ? "The held-out text is the end of the corpus, so it speaks only for text like it. On other "
                 "kinds of text the model may be worse."
               : "Each score speaks only for text like its own. On other kinds of text the model may be worse.";
  }
};

/// Learns tokens from `corpus`, trains their rows and LoRA, and writes the merged model to `folder`. What quotes the
/// corpus lies beside that: FOLDER.report.html, and FOLDER.run, from which it can resume or train longer.
/// If `folder` ends in ".gguf", the model is that file.
/// An embedding model's rows are trained so that lines keep their vectors; or, on {"source", "translation"} records, so
/// that each translation gets the old vector of its source.
AdaptResult adapt(const Checkpoint& base, const DataFiles& corpus, const std::filesystem::path& folder,
                  const AdaptOptions& options);

void to_json(Json& json, const HeldOutScore& score);

}  // namespace tokengraft
